"""on_gpu.py STEPS [nccl | profiler | graph | compile | kineto]"""

import sys

import torch
import torch.distributed as dist

steps, mode = int(sys.argv[1]), sys.argv[2:]
torch.manual_seed(0)
if mode == ["kineto"]:
    torch.version.hip = "as on ROCm"
model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(4))).cuda()
if mode == ["nccl"]:
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    model = torch.nn.parallel.DistributedDataParallel(model)
if mode == ["compile"]:
    model = torch.compile(model, mode="reduce-overhead")
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x = torch.ones(4096, 2048).pin_memory()


def train(count):
    for _ in range(count):
        optimizer.zero_grad()
        with torch.cuda.nvtx.range("my range"):
            loss = model(x.cuda(non_blocking=True)).square().mean()
        loss.backward()
        if mode == ["nccl"]:
            dist.all_reduce(torch.ones(11, device="cuda"), dist.ReduceOp.AVG)
        optimizer.step()
        value = loss.item()
    return value


print(train(steps))
if mode == ["profiler"]:
    with torch.profiler.profile() as profiler:
        train(3)
    print(sum(event.device_type.name == "CUDA" for event in profiler.events()))
    print(train(3))
if mode == ["nccl"]:
    dist.destroy_process_group()

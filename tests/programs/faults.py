"""faults.py FAULT [fixed]: a healthy training loop with one fault planted in it.

Prints its mean step. `straggler` and `communication` need two ranks.
"""

import gc
import json
import os
import sys
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

fault = sys.argv[1]
planted = None if sys.argv[2:] == ["fixed"] else fault
STEPS = 12 if fault == "recompilation" else 300 if fault == "oversubscription" else 60


class Rows(Dataset):
    def __len__(self):
        return STEPS + 1

    def __getitem__(self, index):
        if planted == "data-loading":
            time.sleep(0.02)  # data-loading
        return torch.ones(512, 384)


def log_metrics():
    time.sleep(0.02)  # straggler


def scaled(x, factor):
    return x * factor


cpus = len(os.sched_getaffinity(0))
torch.set_num_threads({None: cpus, fault: 16 * cpus}[planted] if fault == "oversubscription" else 1)
layers = [m for _ in range(4) for m in (torch.nn.Linear(384, 384), torch.nn.ReLU())]
model = torch.nn.Sequential(*layers)
if "RANK" in os.environ:
    dist.init_process_group("gloo")
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
ballast, kept = torch.ones(8_000_000), []
if fault == "garbage-collection" and not planted:
    gc.freeze()
if fault == "recompilation":
    torch._dynamo.config.recompile_limit = STEPS + 1
    scaled = torch.compile(scaled, backend="aot_eager", dynamic=False)

for step, batch in enumerate(DataLoader(Rows(), None)):
    if step == 1:
        began = time.perf_counter()
    if fault == "garbage-collection" and step % 5 == 3:
        gc.collect()  # garbage-collection
    if planted == "checkpoint" and step % 5 == 3:
        torch.save([ballast, model.state_dict()], "checkpoint.pt")  # checkpoint
    if planted == "straggler" and dist.get_rank() == 1:
        log_metrics()
    if planted == "memory-growth":
        kept.append(torch.ones(1_000_000))
    optimizer.zero_grad()
    factor = step if planted == "recompilation" else 1
    loss = scaled(model(batch), factor).square().mean()  # recompilation
    loss.backward()
    if dist.is_initialized():
        dist.all_reduce(ballast if planted == "communication" else loss.detach())  # communication
    optimizer.step()
if os.environ.get("RANK", "0") == "0":
    print(json.dumps({"step_s": (time.perf_counter() - began) / STEPS}))
if dist.is_initialized():
    dist.barrier()
    dist.destroy_process_group()

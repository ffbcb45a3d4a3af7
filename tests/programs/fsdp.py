import planted
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
model = fully_shard(planted.Model(), mesh=dist.init_device_mesh("cpu", (2,)))
planted.train(model, planted.loader(8), [torch.optim.SGD(model.parameters(), lr=0.01)])
dist.barrier()
dist.destroy_process_group()

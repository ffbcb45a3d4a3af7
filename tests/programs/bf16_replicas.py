"""Two DDP ranks with different seeds and data. Prints whether they agree, and have moved."""

import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from rungauge.methods.precision import AdamW

model = torch.nn.Linear(64, 64).bfloat16()
optimizer, first = AdamW(model.parameters()), model.weight.clone()
rank = int(os.fork() == 0)  # Forked, to import everything only once.
torch.manual_seed(rank)
dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
replica = DistributedDataParallel(model)
for _ in range(5):
    optimizer.zero_grad()
    replica(torch.randn(8, 64).bfloat16()).square().mean().backward()
    optimizer.step()
weights = [torch.empty_like(first) for _ in range(2)]
dist.all_gather(weights, model.weight.detach())
dist.destroy_process_group()
if not rank:
    os.wait()
    print(weights[0].equal(weights[1]), not weights[0].equal(first))

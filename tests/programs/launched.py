"""Two ranks of DDP under any launcher."""

import os
from pathlib import Path

import planted
import torch
import torch.distributed as dist

names = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
rank = next(int(os.environ[name]) for name in names if name in os.environ)
store = Path("store").resolve().as_uri()
dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
planted.train(torch.nn.parallel.DistributedDataParallel(planted.Model()), planted.loader(12))
dist.barrier()
dist.destroy_process_group()

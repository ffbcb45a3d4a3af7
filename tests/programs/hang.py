"""Rank 1 never reaches the fourth all-reduce."""

import time

import torch
import torch.distributed as dist


def stuck_in_checkpoint():
    time.sleep(600)


dist.init_process_group("gloo")
for index in range(5):
    if index == 3 and dist.get_rank() == 1:
        stuck_in_checkpoint()
    dist.all_reduce(torch.ones(4))

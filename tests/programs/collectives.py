"""Calls of known sizes in two groups, among ranks that it spawns itself."""

from pathlib import Path

import torch
import torch.distributed as dist


def main(rank):
    dist.init_process_group(
        "gloo", init_method=Path("store").resolve().as_uri(), rank=rank, world_size=3
    )
    pair = dist.new_group([0, 2])
    for _ in range(3):
        dist.all_reduce(torch.ones(1000))
    dist.broadcast(torch.ones(10, dtype=torch.float64), 0)
    if rank != 1:
        dist.all_reduce(torch.ones(50, dtype=torch.int32), group=pair, async_op=True).wait()
    if rank == 0:
        dist.send(torch.ones(7), 2)
    if rank == 2:
        dist.recv(torch.ones(7), 0)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=3)

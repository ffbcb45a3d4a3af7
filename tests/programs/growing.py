"""Keeps 40 MB more in each of five steps."""

import mmap

import torch

optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
held = []
for _ in range(5):
    held.append(mmap.mmap(-1, 40_000_000, mmap.MAP_PRIVATE))
    held[-1].madvise(mmap.MADV_NOHUGEPAGE)
    held[-1][:: mmap.PAGESIZE] = bytes(len(range(0, 40_000_000, mmap.PAGESIZE)))
    optimizer.step()

"""The simplest work that each part of a machine can do, at the most that it can do it."""

from collections.abc import Callable

import torch
import torch.distributed as dist

from . import devices
from .wire import Fields
from .work import Work

_BUFFER = 256 << 20  # Three of these exceed the caches.
_LAUNCHES = 100


def matmul(case: Fields, device: torch.device) -> Work:
    side = {"cpu": 1536, "mps": 4096}.get(device.type, 8192)
    dtype = devices.DTYPES[case["precision"]]
    left, right, out = (torch.randn(side, side, device=device, dtype=dtype) for _ in range(3))
    return Work(lambda: torch.mm(left, right, out=out), flops=2 * side**3)


def memory(case: Fields, device: torch.device) -> Work:
    """Two reads and a write, counted as STREAM's add is."""
    left, right, out = (torch.ones(_BUFFER // 4, device=device) for _ in range(3))
    return Work(lambda: torch.add(left, right, out=out), bytes=3 * _BUFFER)


def copy(case: Fields, device: torch.device) -> Work:
    """To the device and back, one after the other."""
    near = torch.ones(_BUFFER // 4, pin_memory=device.type != "mps")
    far = near.to(device)

    def step() -> None:
        far.copy_(near, non_blocking=True)
        near.copy_(far, non_blocking=True)

    return Work(step, bytes=2 * _BUFFER)


def launch(case: Fields, device: torch.device) -> Work:
    value = torch.ones(1, device=device)

    def step() -> None:
        for _ in range(_LAUNCHES):
            value.neg_()

    return Work(step, repeats=_LAUNCHES)


def collective(case: Fields, device: torch.device) -> Work:
    """Zeros, since repeated sums of anything else would overflow."""
    ranks = dist.get_world_size()
    part = torch.zeros(max(case["size_bytes"] // 4 // ranks, 1), device=device)
    whole, other = part.repeat(ranks), part.repeat(ranks)
    calls: dict[str, Callable[[], object]] = {
        "all-reduce": lambda: dist.all_reduce(whole),
        "all-gather": lambda: dist.all_gather_into_tensor(whole, part),
        "reduce-scatter": lambda: dist.reduce_scatter_tensor(part, whole),
        "broadcast": lambda: dist.broadcast(whole, 0),
        "all-to-all": lambda: dist.all_to_all_single(other, whole),
    }
    return Work(calls[case["workload"]], bytes=whole.nbytes)


CEILINGS = {build.__name__: build for build in (matmul, memory, copy, launch)}

"""Everything that differs between the devices that PyTorch drives."""

import itertools
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from ...machine import host
from .wire import Fields

DTYPES = {"fp64": torch.float64, "fp32": torch.float32, "tf32": torch.float32}
DTYPES |= {"bf16": torch.bfloat16, "fp16": torch.float16}
_SAFE_SHARE = 0.8  # Of the memory that is free.


def _accelerator(device: torch.device) -> Fields:
    """Its name, and the precisions that it has hardware for, with the one to train in last."""
    if device.type == "mps":
        return {"name": "Apple GPU", "precisions": ["fp32", "bf16", "fp16"]}
    found = torch.get_device_module(device).get_device_properties(device)
    is_nvidia = device.type == "cuda" and not torch.version.hip
    newer = (
        ["tf32"] * is_nvidia + ["fp16", "bf16"] if not is_nvidia or found.major >= 8 else ["fp16"]
    )
    # Under MIG the name is the whole card's, and only this count tells the slice's size.
    units = f", {found.multi_processor_count} multiprocessors" if device.type == "cuda" else ""
    name = f"{found.name}, {found.total_memory / 1e9:.0f} GB{units}"
    return {"name": name, "precisions": ["fp32", *newer]}


def available() -> dict[str, Fields]:
    """Accelerators first."""
    found = {}
    if kind := torch.accelerator.current_accelerator(check_available=True):
        for index in range(torch.accelerator.device_count()):
            found[f"{kind.type}:{index}"] = _accelerator(torch.device(kind.type, index))
    mkldnn = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    has_bf16 = mkldnn and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return found | {"cpu": {"name": "CPU", "precisions": ["bf16"] * has_bf16 + ["fp32"]}}


def select(name: str, local_rank: int, precision: str | None) -> torch.device:
    device = torch.device(name)
    if device.type != "cpu":
        device = torch.device(device.type, (device.index or 0) + local_rank)
        torch.accelerator.set_device_index(device.index)
    # Left alone, convolutions would use TF32 and matrix products would not.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.benchmark = True
    return device


def limit_memory(device: torch.device, most_bytes: int | None, sharers: int, share: float) -> None:
    """A case that is too large must fail by itself, before the kernel kills something for it."""
    if device.type == "cpu" and sys.platform == "linux":
        allowed = min(most_bytes or sys.maxsize, int(host.free_memory() * _SAFE_SHARE / sharers))
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        wanted = host.data_bytes() + int(share * allowed)
        resource.setrlimit(resource.RLIMIT_DATA, (wanted if hard < 0 else min(wanted, hard), hard))
    elif most_bytes and device.type != "cpu":
        module: Any = torch.get_device_module(device)
        is_apple = device.type == "mps"
        whole = module.recommended_max_memory() if is_apple else module.mem_get_info()[1]
        module.set_per_process_memory_fraction(min(1.0, share * most_bytes / whole))


def peak_memory(device: torch.device) -> int:
    if device.type == "mps":
        return torch.mps.driver_allocated_memory()
    if device.type != "cpu":
        return int(torch.get_device_module(device).max_memory_allocated(device))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def step_times(device: torch.device, step: Callable[[], object], count: int) -> list[float]:
    """The host runs ahead as in a real job: a device marks the end of each step by itself."""
    if device.type == "cpu":
        clock = time.perf_counter
        times = [clock()]
        for _ in range(count):
            step()
            times.append(clock())
        return [end - start for start, end in itertools.pairwise(times)]
    module: Any = torch.get_device_module(device)
    marks = [module.Event(enable_timing=True) for _ in range(count + 1)]
    marks[0].record()
    for mark in marks[1:]:
        step()
        mark.record()
    synchronize(device)
    return [start.elapsed_time(end) / 1000 for start, end in itertools.pairwise(marks)]

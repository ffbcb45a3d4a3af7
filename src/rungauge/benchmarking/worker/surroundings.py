"""The machine as a worker sees it, from inside whatever it was started in."""

import ctypes
import importlib.util
import os
import platform
import subprocess
import sys
from contextlib import suppress

from ...machine import host, virtualization
from .wire import Fields

_MPS_ENABLED = 133  # CU_DEVICE_ATTRIBUTE_MPS_ENABLED


def _nvidia_smi() -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(["nvidia-smi", "-q", "-x"], text=True, timeout=60)
    return None


def _uses_mps() -> bool | None:
    """Only the driver knows: a client that cannot reach the daemon runs without it, silently."""
    with suppress(OSError):
        driver, enabled = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        failed = driver.cuInit(0) or driver.cuDeviceGetAttribute(
            ctypes.byref(enabled), _MPS_ENABLED, 0
        )
        return None if failed else bool(enabled.value)
    return None


def describe(with_torch: bool) -> Fields:
    facts = {"system": f"{platform.system()} {platform.release()}", "CPU": platform.machine()}
    found: Fields = {"cpus": os.cpu_count(), "nvidia_smi": _nvidia_smi(), "mps": _uses_mps()}
    if sys.platform == "linux":
        machine = host.describe()
        facts["CPU"] = str(machine["cpu"] or machine["architecture"])
        facts["memory"] = f"{int(machine['memory_bytes'] or 0) / 1e9:.0f} GB"
        found |= {"cpus": machine["cpus"], "cpu_quota": host.cpu_quota()}
    found |= {"hypervisor": virtualization.hypervisor(), "container": virtualization.container()}
    found["packages"] = [n for n in ("torch", "sklearn", "rungauge") if importlib.util.find_spec(n)]
    if with_torch and "torch" in found["packages"]:
        import torch

        from . import devices

        found |= {"devices": devices.available(), "threads": torch.get_num_threads()}
        facts |= {"Python": platform.python_version(), "PyTorch": torch.__version__}
        facts |= {name: own["name"] for name, own in found["devices"].items() if name != "cpu"}
    return found | {"facts": facts}

"""This machine: its description, what it has to spare, and its local storage.

Benchmark workers carry this file with them, so it imports only the standard library.
"""

import glob
import math
import os
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

# A mapped file on these can stall, or fault for lack of space although its blocks were claimed.
_UNSAFE_TO_MAP = re.compile(
    r"nfs\d*|lustre|gpfs|beegfs|ceph|cifs|smb\d*|panfs|wekafs|dvs|9p|virtiofs|fuse.*|btrfs|zfs"
)


def node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or platform.node()


def describe() -> dict[str, str | int | None]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "system": f"{platform.system()} {platform.release()}",
        "architecture": platform.machine(),
        "cpu": model[1] if model else None,
        "cpus": len(os.sched_getaffinity(0)),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
    }


def has_nvidia_gpu() -> bool:
    return bool(glob.glob("/dev/nvidia[0-9]*")) or os.path.exists("/dev/dxg")


def has_steady_ticks() -> bool:
    """Whether the kernel itself tells the time by the cycle counter."""
    with suppress(OSError):
        source = Path("/sys/devices/system/clocksource/clocksource0/current_clocksource")
        return source.read_text() == "tsc\n"
    return False


def _cgroup_numbers(controller: str, unified: Sequence[str], old: Sequence[str]) -> list[list[int]]:
    """Those in the files of each group that holds this process, by its version of cgroups."""
    found = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        own = Path("/sys/fs/cgroup", controllers, path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # No such file, or no limit.
                text = " ".join((group / f).read_text() for f in (old if controllers else unified))
                found.append([int(word) for word in text.split()])
    return found


def cpu_quota() -> float | None:
    """The fewest CPUs that a cgroup of this process allows, if one has a limit."""
    limits = _cgroup_numbers("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min((quota / period for quota, period in limits if quota > 0), default=None)


def cpu_allowance() -> float:
    """How many CPUs this process may keep busy, by its affinity and its cgroups' quotas."""
    return min(len(os.sched_getaffinity(0)), cpu_quota() or math.inf)


def _kilobytes(file: str, name: str) -> int:
    return int(Path(file).read_text().partition(f"{name}:")[2].split()[0]) << 10


def data_bytes() -> int:
    """What counts against this process's RLIMIT_DATA."""
    return _kilobytes("/proc/self/status", "VmData")


def free_memory() -> int:
    """What this process could still take. A cgroup's use counts caches that would give way."""
    limits = _cgroup_numbers("memory", ["memory.max"], ["memory.limit_in_bytes"])
    own = _kilobytes("/proc/self/status", "VmRSS")
    return min([_kilobytes("/proc/meminfo", "MemAvailable"), *(limit - own for (limit,) in limits)])


def idle_seconds() -> float:
    """Since boot, over the CPUs that this process may use."""
    allowed = {b"cpu%d" % cpu for cpu in os.sched_getaffinity(0)}
    rows = (line.split(None, 6) for line in Path("/proc/stat").read_bytes().splitlines())
    ticks = sum(int(row[4]) + int(row[5]) for row in rows if row and row[0] in allowed)
    return ticks / os.sysconf("SC_CLK_TCK")


def free_bytes(folder: str | Path) -> int:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def safe_to_map(folder: str) -> bool:
    device = os.stat(folder).st_dev
    wanted = f"{os.major(device)}:{os.minor(device)}"
    for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        if line.split()[2] == wanted:
            return not _UNSAFE_TO_MAP.fullmatch(line.split(" - ")[1].split()[0])
    return False

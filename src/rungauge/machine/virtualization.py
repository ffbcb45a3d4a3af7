"""What lies between a process and the hardware. Benchmark workers carry this file with them."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

Reader = Callable[[str], str | None]

_VENDORS = {
    "Amazon EC2": "Amazon Nitro",
    "Google": "Google Compute Engine",
    "VMware": "VMware",
    "VirtualBox": "VirtualBox",
    "Virtual Machine|hyperv": "Hyper-V",
    "[Xx]en": "Xen",
    "KVM|QEMU|OpenStack|kvm-clock": "KVM",
}
_SIGNS = (
    "/sys/class/dmi/id/sys_vendor",
    "/sys/class/dmi/id/product_name",
    "/sys/hypervisor/type",
    "/sys/devices/system/clocksource/clocksource0/available_clocksource",
)
_BY_VARIABLE = {
    "APPTAINER_CONTAINER": "Apptainer",
    "SINGULARITY_CONTAINER": "Singularity",
    "ENROOT_PID": "Enroot",
    "KUBERNETES_SERVICE_HOST": "Kubernetes",
}
_BY_FILE = {"/run/.containerenv": "Podman", "/.dockerenv": "Docker"}


def read(path: str) -> str | None:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return None


def hypervisor(read: Reader = read) -> str | None:
    """Its name, "none", or None where that cannot be told."""
    flags = re.search(r"^flags\s*:(.*)", read("/proc/cpuinfo") or "", re.MULTILINE)
    signs = " ".join(read(path) or "" for path in _SIGNS)
    # Clouds put their name on bare metal too. Only x86 has the flag that tells the two apart.
    if (flags and "hypervisor" not in flags[1].split()) or (not flags and ".metal" in signs):
        return "none"
    named = next((name for sign, name in _VENDORS.items() if re.search(sign, signs)), None)
    return named or ("unnamed" if flags else "none" if read(_SIGNS[0]) else None)


def container(read: Reader = read, environment: Mapping[str, str] = os.environ) -> str | None:
    """The innermost that leaves a sign, or "none"."""
    if read("/proc/self/comm") is None:
        return None
    if "bwrap\n" in (read("/proc/1/comm"), read(f"/proc/{os.getppid()}/comm")):
        return "bubblewrap"
    found = [name for variable, name in _BY_VARIABLE.items() if variable in environment]
    found += [name for path, name in _BY_FILE.items() if read(path) is not None]
    told = environment.get("container") or read("/run/systemd/container") or "none"
    return found[0] if found else told.strip()


def cpu_ticks(read: Reader = read) -> tuple[int, int]:
    """Since boot: those that the hypervisor withheld, and those together with the ones worked."""
    ticks = [int(word) for word in (read("/proc/stat") or "cpu" + " 0" * 8).split()[1:9]]
    user, nice, system, _, _, interrupts, soft, stolen = ticks
    return stolen, user + nice + system + interrupts + soft + stolen


def steal_since(before: tuple[int, int], read: Reader = read) -> float | None:
    """None until enough ticks have passed to give a share."""
    stolen, due = (now - then for now, then in zip(cpu_ticks(read), before, strict=True))
    return stolen / due if due >= 50 else None

import shutil
import subprocess

import pytest

from rungauge.machine import virtualization

DMI = "/sys/class/dmi/id/"
GUEST, METAL = (
    {"/proc/cpuinfo": f"model : 1\nflags\t: fpu {flag}\n"} for flag in ("hypervisor", "vmx")
)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (GUEST | {DMI + "sys_vendor": "Amazon EC2\n"}, "Amazon Nitro"),
        (METAL | {DMI + "sys_vendor": "Amazon EC2\n"}, "none"),
        (GUEST | {DMI + "product_name": "Virtual Machine\n"}, "Hyper-V"),
        (GUEST, "unnamed"),
        ({DMI + "sys_vendor": "QEMU\n"}, "KVM"),
        ({DMI + "sys_vendor": "Amazon EC2\n", DMI + "product_name": "c7g.metal\n"}, "none"),
        ({}, None),
    ],
)
def test_hypervisors(files, expected):
    assert virtualization.hypervisor(files.get) == expected


@pytest.mark.optional
def test_this_machine_is_what_systemd_says():
    if not shutil.which("systemd-detect-virt"):
        pytest.skip("systemd is not installed")
    is_guest = not subprocess.run(["systemd-detect-virt", "--vm", "--quiet"]).returncode
    assert (virtualization.hypervisor() != "none") == is_guest


def test_containers():
    linux = {"/proc/self/comm": "python\n"}
    docker = linux | {"/.dockerenv": ""}
    assert virtualization.container(linux.get, {}) == "none"
    assert virtualization.container(docker.get, {}) == "Docker"
    assert virtualization.container(docker.get, {"APPTAINER_CONTAINER": "a.sif"}) == "Apptainer"
    assert virtualization.container({}.get, {}) is None


def test_steal_is_a_share_of_the_time_that_was_due():
    before = virtualization.cpu_ticks({"/proc/stat": "cpu 100 0 0 500 0 0 0 10 0 0"}.get)
    later = {"/proc/stat": "cpu 160 0 15 900 7 0 0 35 0 0"}.get
    assert virtualization.steal_since(before, later) == 0.25
    assert virtualization.steal_since(virtualization.cpu_ticks(later), later) is None

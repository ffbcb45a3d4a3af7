"""Compiles the probe with Zig, so that a build needs no system compiler."""

import platform
import subprocess
import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROBE = Path("src/rungauge/probe")
LIBRARY = PROBE / "librungauge.so"
FLAGS = ["-std=gnu11", "-O2", "-g0", "-fPIC", "-shared", "-fvisibility=hidden", "-funwind-tables"]
FLAGS += ["-ftls-model=initial-exec", "-Wall", "-Wextra", "-Wno-missing-field-initializers"]


class ProbeBuild(BuildHookInterface):
    def initialize(self, version, build_data):
        if sys.platform != "linux":
            return  # Elsewhere rungauge only reads runs.
        machine = platform.machine()
        root = Path(self.root)
        # glibc 2.17 lets the probe load in containers as old as CentOS 7.
        compiler = [sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-gnu.2.17"]
        sources = sorted((root / PROBE / "native").glob("*.c"))
        subprocess.run([*compiler, *FLAGS, *sources, "-o", root / LIBRARY], check=True)
        build_data["artifacts"].append(f"/{LIBRARY}")
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-manylinux_2_17_{machine}"

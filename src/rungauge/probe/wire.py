"""What the probe and the recorder share: the spool folder and the records in it.

`native/ring.h` declares the same layouts. They are private to one version of rungauge; the stored
format is in `rungauge.run`.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import time

VERSION = 1

# Lines: the spool's path less its node, the first node, and the words that start an agent.
VARIABLE = "RUNGAUGE_PROBE"
TRACE_VARIABLE = "RUNGAUGE_TRACE"  # A pattern a line.

BEGIN, END, DETAIL, TEXT, NOTE, STEP, DEVICE, PLACE, COUNTER = range(1, 10)
OP, ANNOTATION, COLLECTIVE, KERNEL, MEMCPY, MEMSET, RUNTIME = range(1, 8)
PROBES = ("io", "openmp", "mpi", "opencl", "cuda")  # By their bits in `Control.skipped`.
CODE = "\1"  # Starts and separates a text of three parts: a prefix, an address in a file, its path.
NO_PHASE, DATA, FORWARD, BACKWARD, COMMUNICATION, OPTIMIZER, INFERENCE = range(7)
WAITING, RECORDING, STOPPED = range(3)
OPS_NONE, OPS_AUTO, OPS_ALL = range(3)

# What ends a step, from the weakest sign to the strongest.
BY_BATCH, BY_MODULE, BY_BACKWARD, BY_OPTIMIZER = range(1, 5)
WHOLE_OPERATORS, WITH_SHAPES = 1, 2
ANY_PEER = 1 << 30

HEADER_BYTES = 4096
HEADER = ("head", "closed", "capacity", "tid", "pid", "parent", "namespace", "started", "tail")
RECORD = (
    ("time", "q"),
    ("key", "q"),
    ("name", "q"),
    ("type", "B"),
    ("kind", "B"),
    ("phase", "B"),
    ("flags", "B"),
    ("value", "I"),
)
LARGEST_CAPACITY = 512 * 1024

# Where launchers put the rank, the most specific first.
RANK_VARIABLES = (
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",
    "PMI_RANK",
    "PMIX_RANK",
    "SLURM_PROCID",
)


class Control(ctypes.Structure):
    """One page that every probe on the node and the recorder map."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("state", "heartbeat", "recorder", "freed", "allocated", "dropped"),
            *("wanted_at", "flushed_at"),  # A process asks that all it wrote so far be stored.
            *("skipped", "steady_ticks"),  # The latter: the kernel trusts the cycle counter.
            *("since", "ops", "budget_ppm", "steps"),  # `since`: when a delayed recording began.
        )
    )


def node_key() -> str:
    """Tells nodes apart. Host names do not: containers change them and test clusters share them."""
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read(8) + os.environ.get("SLURMD_NODENAME", "")


def open_control(spool: str) -> Control:
    with open(os.path.join(spool, "control"), "r+b") as file:
        return Control.from_buffer(mmap.mmap(file.fileno(), 0))


def create_spool(spool: str, **settings: int) -> None:
    """Makes the folder appear whole. Raises OSError if another process was first."""
    draft = f"{spool}.{os.getpid()}"
    os.mkdir(draft, 0o700)
    page = os.path.join(draft, "control")
    control = Control(heartbeat=time.monotonic_ns(), **settings)
    try:
        with open(page, "wb") as file:
            file.write(bytes(control))
        os.rename(draft, spool)
    except OSError:
        if os.path.exists(page):
            os.unlink(page)
        os.rmdir(draft)
        raise

"""perf_event_open, as linux/perf_event.h defines it. Opened before the job, so quick to import."""

import ctypes
import errno
import fcntl
import mmap
import os
import platform
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Counter(NamedTuple):
    type: int
    config: int
    period: int  # Events a sample: a prime, for about 50 samples a second of a busy thread.


HARDWARE, SOFTWARE = 0, 1
COUNTERS = {
    "cycles": Counter(HARDWARE, 0, 60_000_011),
    "instructions": Counter(HARDWARE, 1, 100_000_007),
    "cache-references": Counter(HARDWARE, 2, 2_000_003),
    "cache-misses": Counter(HARDWARE, 3, 200_003),
    "branches": Counter(HARDWARE, 4, 20_000_003),
    "branch-misses": Counter(HARDWARE, 5, 200_003),
    "page-faults": Counter(SOFTWARE, 2, 211),
    "major-faults": Counter(SOFTWARE, 6, 1),
}
DEFAULT_COUNTERS = ("cycles", "instructions", "cache-misses", "branch-misses", "page-faults")

LOST, COMM, EXIT, FORK, SAMPLE, MMAP2 = 2, 3, 4, 7, 9, 10
MISC_EXEC = 1 << 13

_IP, _TID, _TIME, _REGISTERS, _STACK, _IDENTIFIER = (1 << bit for bit in (0, 1, 2, 12, 13, 16))
_DISABLED, _INHERIT, _ON_EXEC = 1, 2, 1 << 12
_ALWAYS = _INHERIT | 1 << 5 | 1 << 6 | 1 << 25  # Not the kernel, not the hypervisor, our clock.
# Mappings, names, forks and exits, each with its time.
_SIDE_BAND = 1 << 8 | 1 << 9 | 1 << 13 | 1 << 18 | 1 << 23 | 1 << 24
_CLOCK, _DUMMY = 0, 9
_DISABLE, _SET_OUTPUT, _ID = 0x2401, 0x2405, 0x80082407
_HEAD_AT, _TAIL_AT = 128, 129  # In words.
_ATTRIBUTES = struct.Struct("<IIQQQQQII3QQIi16x")

# The system call's number, and the registers to copy.
_MACHINES = {"x86_64": (298, 0xFF01FF), "aarch64": (241, (1 << 33) - 1)}

RATE = 127  # Of a busy thread, on up to `_FULL_RATE_CPUS`.
_FULL_RATE_CPUS = 8
_MOST_FILES = 20_000

_syscall = ctypes.CDLL(None, use_errno=True).syscall


class Unavailable(Exception):
    """Says why, and what would help."""


def _explain(error: OSError) -> str:
    if error.errno not in (errno.EACCES, errno.EPERM):
        return f"perf_event_open failed: {error.strerror}"
    with suppress(OSError):
        if (level := int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())) > 2:
            return f"kernel.perf_event_paranoid is {level}; ask for 2"
    return "the container or a security policy forbids perf_event_open; add --cap-add PERFMON"


def _open(counter: Counter, fields: int, flags: int, tid: int, cpu: int, stack: int = 0) -> int:
    number, registers = _MACHINES[platform.machine()]
    attributes = _ATTRIBUTES.pack(
        *(counter.type, _ATTRIBUTES.size, counter.config, counter.period, fields),
        *(2, _ALWAYS | flags, 1, 0, 0, 0, 0),  # Reading gives the time that it was running.
        *(registers if stack else 0, stack, 1),
    )
    words = map(ctypes.c_long, (tid, cpu, -1, 8))  # No group; close on exec.
    if (file := _syscall(ctypes.c_long(number), attributes, *words)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(file)


class Ring:
    def __init__(self, file: int, size: int) -> None:
        self.file, self._size = file, size
        self._mapping = mmap.mmap(file, mmap.PAGESIZE + size)
        self._words = memoryview(self._mapping).cast("Q")
        self._head = 0

    def records(self) -> Iterator[tuple[int, int, int]]:
        """The type, misc field and position of each new record. They stay until `release`."""
        position, self._head = self._head, self._words[_HEAD_AT]
        while position < self._head:
            header = self.word(position)
            yield header & 0xFFFFFFFF, header >> 32 & 0xFFFF, position
            position += header >> 48 or self._size

    def word(self, position: int) -> int:
        return self._words[(mmap.PAGESIZE + position % self._size) >> 3]

    def read(self, position: int, size: int | None = None) -> bytes:
        """`size` bytes, or the whole record."""
        size = self.word(position) >> 48 if size is None else size
        start = mmap.PAGESIZE + position % self._size
        first = self._mapping[start : start + size]
        return first + self._mapping[mmap.PAGESIZE : mmap.PAGESIZE + size - len(first)]

    def release(self) -> None:
        self._words[_TAIL_AT] = self._head

    def close(self) -> None:
        self._words.release()
        self._mapping.close()


class Events:
    """Two rings a CPU: one for stacks, and one for counters and what the stacks mean."""

    def __init__(self, rate: float | None, counters: Sequence[str]) -> None:
        if platform.machine() not in _MACHINES:
            raise Unavailable(f"{platform.machine()} is not supported")
        self._cpus = sorted(os.sched_getaffinity(0))
        self._thinning = -(-len(self._cpus) // _FULL_RATE_CPUS)
        self.period_ns = round(1e9 / (rate or max(RATE / self._thinning, 31)))
        self.counters = list(counters)
        self.refused: dict[str, str] = {}
        self.periods: dict[int, tuple[str, int]] = {}  # By the id that its samples carry.
        self.stacks: list[Ring] = []
        self.sides: list[Ring] = []
        self.stack_bytes = self.ring_bytes = 0
        self._files: dict[str, list[int]] = {}

    def follow_children(self) -> None:
        """Samples what the calling thread starts from now on, once that has called exec."""
        self._follow(0, _DISABLED | _ON_EXEC)

    def follow(self, tid: int) -> None:
        """Samples a running thread, and what it starts."""
        if sum(map(len, self._files.values())) > _MOST_FILES:
            raise Unavailable("the job has too many threads to attach to")
        self._follow(tid, 0)

    def _follow(self, tid: int, flags: int) -> None:
        try:
            if self.stacks:
                for cpu, stacks, side in zip(self._cpus, self.stacks, self.sides, strict=True):
                    clock, dummy = self._open_pair(tid, cpu, flags)
                    fcntl.ioctl(clock, _SET_OUTPUT, stacks.file)
                    fcntl.ioctl(dummy, _SET_OUTPUT, side.file)
            else:
                self._create_rings(tid, flags)
        except OSError as error:
            raise Unavailable(_explain(error)) from None
        for name in self.counters:
            if name not in self.refused:
                self._count(name, tid, flags)

    def _keep(self, name: str, file: int) -> int:
        self._files.setdefault(name, []).append(file)
        return file

    def _open_pair(self, tid: int, cpu: int, flags: int) -> tuple[int, int]:
        clock, dummy = Counter(SOFTWARE, _CLOCK, self.period_ns), Counter(SOFTWARE, _DUMMY, 1)
        fields = _TID | _TIME | _REGISTERS | _STACK
        return (
            self._keep("clock", _open(clock, fields, flags, tid, cpu, self.stack_bytes)),
            self._keep("side", _open(dummy, _TIME, flags | _SIDE_BAND, tid, cpu)),
        )

    def _create_rings(self, tid: int, flags: int) -> None:
        """As large as the user may lock, but leaving half: the job may need locked memory too."""
        self.ring_bytes = 2 << 20 if len(self._cpus) <= 2 else 1 << 20 >> (len(self._cpus) > 4)
        self.ring_bytes >>= len(self._cpus) > 16
        while True:
            self.stack_bytes = min(max(self.ring_bytes // 16, 8192), 48 << 10)
            try:
                for cpu in self._cpus:
                    clock, dummy = self._open_pair(tid, cpu, flags)
                    self.stacks.append(Ring(clock, self.ring_bytes))
                    self.sides.append(Ring(dummy, max(self.ring_bytes // 4, mmap.PAGESIZE)))
                return
            except OSError as error:
                opened = len(self._files.get("side", ())) > len(self.sides)
                self.close()
                if not opened or error.errno not in (errno.EPERM, errno.ENOMEM):
                    raise
                if self.ring_bytes <= 64 << 10:
                    raise Unavailable(
                        "too little memory may be locked; raise `ulimit -l`"
                    ) from None
                self.ring_bytes //= 2

    def _count(self, name: str, tid: int, flags: int) -> None:
        counter = COUNTERS[name]
        counter = counter._replace(period=counter.period * self._thinning)
        try:
            for cpu, side in zip(self._cpus, self.sides, strict=True):
                fields = _IDENTIFIER | _IP | _TID | _TIME
                file = self._keep(name, _open(counter, fields, flags, tid, cpu))
                fcntl.ioctl(file, _SET_OUTPUT, side.file)
                [identifier] = struct.unpack("Q", fcntl.ioctl(file, _ID, bytes(8)))
                self.periods[identifier] = name, counter.period
        except OSError as error:
            absent = error.errno in (errno.ENOENT, errno.EOPNOTSUPP)
            no_pmu = "there is no PMU for hardware counters, as in most virtual machines"
            self.refused[name] = no_pmu if absent else _explain(error)
            for file in self._files.pop(name, ()):
                os.close(file)

    def running_ns(self) -> dict[str, int]:
        """How long each counter has counted. Hardware takes turns; `clock` never has to."""
        wanted = [n for n in self._files if n in COUNTERS and COUNTERS[n].type == HARDWARE]
        return {
            name: sum(struct.unpack("QQ", os.read(file, 16))[1] for file in self._files[name])
            for name in ([*wanted, "clock"] if wanted else [])
        }

    def stop(self) -> None:
        for files in self._files.values():
            for file in files:
                fcntl.ioctl(file, _DISABLE, 0)

    def close(self) -> None:
        for ring in (*self.stacks, *self.sides):
            ring.close()
        for files in self._files.values():
            for file in files:
                os.close(file)
        self.stacks, self.sides, self._files = [], [], {}

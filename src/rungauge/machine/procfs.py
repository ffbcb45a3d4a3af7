"""Reads processes from /proc. Each call raises OSError once the process is gone."""

import os
import re
from contextlib import suppress
from typing import NamedTuple


class Stat(NamedTuple):
    name: str
    state: str
    parent: int
    cpu_ns: int
    threads: int
    started: int  # In clock ticks since boot; with the pid, it names a process for good.
    rss_bytes: int


_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")


def read(path: str) -> bytes:
    with open(f"/proc/{path}", "rb", buffering=0) as file:
        return file.readall()


def parse_stat(text: bytes) -> Stat:
    # The name may itself hold spaces and brackets.
    head, _, tail = text.rpartition(b") ")
    fields = tail.split()
    if len(fields) < 22:
        raise ProcessLookupError
    return Stat(
        name=head.partition(b"(")[2].decode(errors="replace"),
        state=fields[0].decode(),
        parent=int(fields[1]),
        cpu_ns=(int(fields[11]) + int(fields[12])) * _TICK_NS,
        threads=int(fields[17]),
        started=int(fields[19]),
        rss_bytes=int(fields[21]) * _PAGE,
    )


def stat(pid: int) -> Stat:
    return parse_stat(read(f"{pid}/stat"))


def is_running(pid: int, started: int) -> bool:
    try:
        found = stat(pid)
    except OSError:
        return False
    return found.started == started and found.state != "Z"


def pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def family(root: int) -> list[int]:
    """A process and its descendants, parents first."""
    children: dict[int, list[int]] = {}
    for pid in pids():
        with suppress(OSError):
            children.setdefault(stat(pid).parent, []).append(pid)
    found = [root]
    for pid in found:
        found += children.pop(pid, ())
    return found


def queued_ns(pid: int) -> dict[str, int]:
    """How long each thread has been ready to run, and without a CPU."""
    found = {}
    for tid in os.listdir(f"/proc/{pid}/task"):
        with suppress(OSError):
            found[tid] = int(read(f"{pid}/task/{tid}/schedstat").split()[1])
    return found


def last_pid() -> bytes:
    """Changes whenever a process or a thread starts."""
    return read("loadavg").rpartition(b" ")[2]


def boot_id() -> str:
    return read("sys/kernel/random/boot_id").decode().strip()


def namespace(pid: int | str) -> int:
    return os.stat(f"/proc/{pid}/ns/pid").st_ino


def inner_id(path: str) -> int:
    """The id that the process `PID`, or the thread `PID/task/TID`, sees as its own."""
    found = re.search(rb"^NSpid:.*\s(\d+)$", read(f"{path}/status"), re.MULTILINE)
    return int(found[1] if found else path.rpartition("/")[2])


def arguments(pid: int) -> list[str]:
    return read(f"{pid}/cmdline").decode(errors="replace").split("\0")[:-1]


def environment(pid: int | str) -> dict[str, str]:
    """As it was when the process started."""
    entries = read(f"{pid}/environ").decode(errors="replace").split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


# Without them the file is missing, or shows zeros.
HAS_SCHEDULER_STATISTICS = os.path.exists("/proc/self/schedstat") and read(
    "self/schedstat"
).split()[2:] != [b"0"]

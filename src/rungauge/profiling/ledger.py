"""What is known of the job's processes, from watching them and from their probes' notes."""

import re
import threading
from collections.abc import Sequence
from typing import Any

import msgspec

from rungauge.launch import tasks
from rungauge.run.records import Members, Process
from rungauge.run.tables import text_id

_RUNTIMES = {
    "gomp": "openmp",
    "omp": "ompt",
    "iomp5": "ompt",
    "nvomp": "ompt",
    **dict.fromkeys(("mpi", "mpich", "mpi_abi", "mpi_cray", "mpi_gnu", "mpi_intel"), "mpi"),
    "OpenCL": "opencl",
    "cuda": "cuda",
    "amdhip64": "hip",
    "ze_loader": "level-zero",
}
_LIBRARY = re.compile(rf"/lib({'|'.join(_RUNTIMES)}|rungauge)(?:-[0-9a-f]+)?\.so")


class Ledger:
    """Shared by the watcher's thread and the recorder's, under `lock`."""

    def __init__(self, node: str, processes: dict[int, Process] | None = None) -> None:
        self.lock = threading.RLock()
        self.processes = dict(processes or {})
        self.limited: dict[int, int] = {}  # When each had recorded the steps asked for.
        self.unexited: set[int] = set()  # Started Python, and have not reached its exit handlers.
        self.devices: dict[tuple[int, int], str] = {}  # PCI addresses, by process and GPU number.
        self._node = node
        self._undated: set[int] = set()
        self._by_pid: dict[tuple[int, int], int] = {}
        self._changed: set[int] = set()
        self._groups: dict[int, Members] = {}

    def enter(self, namespace: int, pid: int, started: int | None) -> int:
        """The key of a process. Its pid is the one that it sees. Its start may be learnt later."""
        key = text_id(f"{self._node} {namespace} {pid} {started}")
        with self.lock:
            if started is None:
                self._undated.add(key)
            elif (earlier := self.find(namespace, pid)) in self._undated and earlier:
                return earlier
            self._by_pid[namespace, pid] = key
            if key not in self.processes:
                self.processes[key] = Process(key, pid)
                self._changed.add(key)
        return key

    def find(self, namespace: int, pid: int) -> int | None:
        return self._by_pid.get((namespace, pid))

    def update(self, key: int, **facts: Any) -> None:
        with self.lock:
            updated = msgspec.structs.replace(self.processes[key], **facts)
            if updated != self.processes[key]:
                self.processes[key] = updated
                self._changed.add(key)

    def add_gaps(self, key: int, gaps: dict[str, str]) -> None:
        with self.lock:
            self.update(key, gaps=self.processes[key].gaps | gaps)

    def saw_libraries(self, key: int, paths: Sequence[str]) -> None:
        """`paths` holds all that the process has mapped."""
        found = set(_LIBRARY.findall(" ".join(paths)))
        with self.lock:
            runtimes = {_RUNTIMES[name] for name in found - {"rungauge"}}
            libraries = sorted(runtimes.union(self.processes[key].libraries))
            self.update(key, libraries=libraries, preloaded="rungauge" in found)

    def hear(self, key: int, note: dict[str, Any]) -> None:
        match note:
            case {"hello": variables, "forked": forked}:
                self.update(key, probed=True, launched_as=tasks.launched_rank(variables))
                if not forked:
                    self.unexited.add(key)
            case {"exiting": _}:
                self.unexited.discard(key)
            case {"torch": version, "gaps": gaps}:
                self.update(key, torch=version)
                self.add_gaps(key, gaps)
            case {"loader": _}:
                self.update(key, loader=True)
            case {"group": group, "members": members, "rank": rank}:
                if rank >= 0:
                    self.update(key, joined_as=rank)
                self._groups[group] = members
            case {"runtime": runtime, "gap": gap}:
                self.update(key, runtimes=self.processes[key].runtimes | {runtime: gap})
            case {"device": number, "bus": bus}:
                self.devices[key, number] = bus
            case {"limited": None}:
                self.limited.pop(key, None)
            case {"limited": time_ns}:
                self.limited[key] = time_ns

    def take_changes(self) -> tuple[list[Process], dict[int, Members]]:
        with self.lock:
            changes = [self.processes[key] for key in self._changed], self._groups
            self._changed, self._groups = set(), {}
        return changes

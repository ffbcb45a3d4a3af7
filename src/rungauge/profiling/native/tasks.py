"""Follows the kernel's reports of forks, execs and mappings, so that samples can be read."""

import os
import struct
from contextlib import suppress
from dataclasses import dataclass, field

from rungauge.machine import procfs
from rungauge.profiling.ledger import Ledger
from rungauge.profiling.native import perf
from rungauge.profiling.native.spaces import Files, Mapping, Space, current_mappings
from rungauge.profiling.watcher import Watcher

_MAPPED = struct.Struct("<8xI4xQQQ8xQ16x")
_IDS = struct.Struct("<8xIII")


@dataclass(slots=True)
class Task:
    """A process, by the pid that we see."""

    pid: int
    space: Space
    parent: "Task | None" = None
    name: str = ""
    libraries: list[str] | None = None  # Mapped since it was last described, or None.
    key: int | None = None
    inner_tids: dict[int, int] = field(default_factory=dict)


class Tasks:
    def __init__(self, ledger: Ledger, watcher: Watcher, files: Files) -> None:
        self._ledger, self._watcher, self.files = ledger, watcher, files
        self.by_pid: dict[int, Task] = {}
        self._exited: set[int] = set()

    def attach(self, pid: int) -> None:
        task = self.by_pid[pid] = Task(pid, Space(self.files))
        for mapping in current_mappings(pid):
            task.space.add(pid, mapping)

    def hear(self, kind: int, misc: int, record: bytes) -> None:
        pid, other, tid = _IDS.unpack_from(record)
        task = self.by_pid.get(pid)
        if kind == perf.FORK and pid != other:
            parent = self.by_pid.get(other)
            space = Space(self.files, parent.space if parent else None)
            self.by_pid[pid] = Task(pid, space, parent, parent.name if parent else "")
            self._exited.discard(pid)
        elif kind == perf.COMM and misc & perf.MISC_EXEC:
            task = self.by_pid.setdefault(pid, Task(pid, Space(self.files)))
            task.space, task.libraries = Space(self.files), []
            task.name = record[16:].partition(b"\0")[0].decode(errors="replace")
        elif kind == perf.MMAP2 and task:
            _, start, size, offset, inode = _MAPPED.unpack_from(record)
            path = os.fsdecode(record[_MAPPED.size :].partition(b"\0")[0])
            task.space.add(pid, Mapping(start, start + size, offset, inode, path))
            if task.libraries is not None and path.startswith("/"):
                task.libraries.append(path)
        elif kind == perf.EXIT and task and tid == pid:
            self._exited.add(pid)

    def identify(self, task: Task) -> int:
        """Its key in the run. A process may be over before the watcher has looked."""
        if task.key is None:
            ledger, namespace = self._ledger, procfs.namespace("self")
            with ledger.lock:
                task.key = self._watcher.adopt(task.pid) or ledger.find(namespace, task.pid)
                if task.key is None:
                    task.key = ledger.enter(namespace, task.pid, None)
                    ledger.update(task.key, ended=True)
                known = ledger.processes[task.key]
                ledger.update(task.key, name=known.name or task.name)
                if known.parent is None and task.parent:
                    ledger.update(task.key, parent=self.identify(task.parent))
            task.parent = None
        return task.key

    def inner_tid(self, task: Task, tid: int) -> int:
        """The id that the thread sees, which differs in a container."""
        if self._ledger.processes[self.identify(task)].pid == task.pid:
            return tid
        if tid not in task.inner_tids:
            with suppress(OSError):
                task.inner_tids[tid] = procfs.inner_id(f"{task.pid}/task/{tid}")
        return task.inner_tids.get(tid, tid)

    def tidy(self) -> None:
        """Tells the ledger what each process has loaded, and forgets those that have ended."""
        for task in self.by_pid.values():
            if task.key is not None and task.libraries:
                self._ledger.saw_libraries(task.key, task.libraries)
        for pid in [pid for pid in self._exited if not os.path.exists(f"/proc/{pid}")]:
            self._exited.remove(pid)
            del self.by_pid[pid]

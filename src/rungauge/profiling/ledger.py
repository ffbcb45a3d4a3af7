"""What is known of the job's processes, from watching them and from their probes' notes."""

import threading
from typing import Any

import msgspec

from rungauge.launch import tasks
from rungauge.run.records import Members, Process
from rungauge.run.tables import text_id


class Ledger:
    """Shared by the watcher's thread and the recorder's, under `lock`."""

    def __init__(self, node: str, processes: dict[int, Process] | None = None) -> None:
        self.lock = threading.RLock()
        self.processes = dict(processes or {})
        self.limited: dict[int, int] = {}  # When each had recorded the steps asked for.
        self.unexited: set[int] = set()  # Started Python, and have not reached its exit handlers.
        self._node = node
        self._by_pid: dict[tuple[int, int], int] = {}
        self._changed: set[int] = set()
        self._groups: dict[int, Members] = {}

    def enter(self, namespace: int, pid: int, started: int) -> int:
        """The key of a process. Its pid is the one that it sees."""
        key = text_id(f"{self._node} {namespace} {pid} {started}")
        with self.lock:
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
                self.update(key, joined_as=rank)
                self._groups[group] = members
            case {"limited": None}:
                self.limited.pop(key, None)
            case {"limited": time_ns}:
                self.limited[key] = time_ns

    def take_changes(self) -> tuple[list[Process], dict[int, Members]]:
        with self.lock:
            changes = [self.processes[key] for key in self._changed], self._groups
            self._changed, self._groups = set(), {}
        return changes

"""Follows the job's process tree from outside: stacks, CPU time and memory."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from rungauge.launch import secrets, tasks
from rungauge.machine import procfs
from rungauge.probe import library
from rungauge.profiling.ledger import Ledger
from rungauge.profiling.pace import Pace
from rungauge.profiling.stacks.catalogue import Catalogue
from rungauge.profiling.stacks.interpreter import Interpreter, Replaced, Torn
from rungauge.profiling.stacks.layouts import Unsupported
from rungauge.profiling.stacks.locate import find_runtime
from rungauge.profiling.stacks.sampler import SAMPLE, Sampler
from rungauge.run import tables
from rungauge.run.tables import NULL, Columns

_SCAN_NS = 50_000_000
_COUNTERS_NS = 500_000_000
_QUEUES_NS = 50_000_000  # For each thread, whose reading takes about 10 µs.
_LONGEST_RETRY_NS = 2 * 10**9
_ROWS = {
    "samples": SAMPLE,
    "native": ("process", "tid", "start_ns", "stack", "cpu_ns"),
    "counts": ("process", "tid", "start_ns", "stack", "name", "value"),
    "counters": ("process", "start_ns", "name", "value", "device"),
}
_SELF_TEST = os.path.join(os.path.dirname(library.PATH), "boot", "selftest.py")


@dataclass(slots=True)
class _Watched:
    pid: int
    key: int
    started: int
    found_ns: int
    cpu_ns: int
    program: str
    retry_ns: int = 0
    list_libraries_ns: int = 0
    sampler: Sampler | None = None
    queued_ns: dict[str, int] = field(default_factory=dict)  # By thread, and "" for ended ones.
    read_queues_ns: int = 0

    def total_queued_ns(self) -> int:
        current = procfs.queued_ns(self.pid)
        ended = sum(total for tid, total in self.queued_ns.items() if tid not in current)
        self.queued_ns = current | {"": ended}
        return sum(self.queued_ns.values())


class Observations(NamedTuple):
    tables: dict[str, Columns]
    names: dict[int, str]


class Watcher:
    """Used under the ledger's lock. Other samplers add to its `rows` and its `catalogue`."""

    def __init__(self, ledger: Ledger, pace: Pace) -> None:
        self.ticks = 0
        self._ledger, self._pace = ledger, pace
        self.recording = False
        self.catalogue = Catalogue()
        self.rows: dict[str, list[Sequence[int]]] = {table: [] for table in _ROWS}
        self._watched: dict[int, _Watched] = {}
        self._strangers: set[int] = set()
        self._last_pid = b""
        self._scanned_ns = self._counted_ns = 0

    @property
    def idle(self) -> bool:
        return not self._watched

    @property
    def sampling(self) -> bool:
        """Whether there is a Python to sample, or a young process that may be about to be one."""
        young_from = time.monotonic_ns() - _COUNTERS_NS
        watched = list(self._watched.values())
        return self.recording and any(p.sampler or p.found_ns > young_from for p in watched)

    def pid_of(self, key: int) -> int:
        """Or 0. Needs no lock."""
        return next((p.pid for p in list(self._watched.values()) if p.key == key), 0)

    def python_thread(self, pid: int, tid: int) -> Sampler | None:
        """Needs no lock."""
        process = self._watched.get(pid)
        sampler = process.sampler if process else None
        return sampler if sampler and sampler.runs_python(tid) else None

    def adopt(self, pid: int) -> int | None:
        """Starts to watch a process and its descendants. Returns its key, unless it has ended."""
        if pid not in self._watched:
            with suppress(OSError):
                self._watch(pid, procfs.stat(pid))
            self._last_pid = b""
            self._strangers.clear()
        return self._watched[pid].key if pid in self._watched else None

    def _watch(self, pid: int, stat: procfs.Stat) -> None:
        if stat.state == "Z" or _SELF_TEST in procfs.arguments(pid):
            return
        try:
            namespace = procfs.namespace(pid)
        except PermissionError:
            namespace = procfs.namespace("self")
        key = self._ledger.enter(namespace, procfs.inner_id(str(pid)), stat.started)
        if stat.parent in self._watched:
            self._ledger.update(key, parent=self._watched[stat.parent].key)
        now = time.monotonic_ns()
        self._watched[pid] = _Watched(pid, key, stat.started, now, stat.cpu_ns, stat.name)

    def _scan(self) -> None:
        present = procfs.pids()
        self._strangers &= present
        new = {}
        for pid in present - self._strangers - self._watched.keys():
            with suppress(OSError):
                new[pid] = procfs.stat(pid)
        for pid, stat in sorted(new.items(), key=lambda item: (item[1].started, item[0])):
            if stat.parent in self._watched:
                with suppress(OSError):
                    self._watch(pid, stat)
        self._strangers |= new.keys() - self._watched.keys()

    def tick(self) -> None:
        now, recording = time.monotonic_ns(), self.recording
        started = False
        if now - self._scanned_ns > _SCAN_NS:
            self._scanned_ns = now
            before, self._last_pid = self._last_pid, procfs.last_pid()
            # Sandboxed kernels always show zero.
            if started := before != self._last_pid or before.strip() == b"0":
                self._scan()
        for process in list(self._watched.values()):
            if process.sampler is None and now >= process.retry_ns:
                self._attach(process, now)
            if process.sampler and recording:
                try:
                    process.sampler.sample(time.monotonic_ns(), started)
                except Replaced:
                    self._detach(process, now)
        self.ticks += recording
        if now - self._counted_ns > _COUNTERS_NS:
            self.count()

    def _attach(self, process: _Watched, now: int) -> None:
        """Tried again and again, ever more rarely: a shell may yet become Python."""
        process.retry_ns = now + min((now - process.found_ns) // 2, _LONGEST_RETRY_NS)
        pid, key, ledger = process.pid, process.key, self._ledger
        try:
            if arguments := procfs.arguments(pid):
                ledger.update(key, name=secrets.program_name(arguments))
                if not ledger.processes[key].probed:
                    ledger.update(key, launched_as=tasks.launched_rank(procfs.environment(pid)))
            if runtime := find_runtime(pid):
                interpreter = Interpreter(pid, runtime, self.catalogue)
                process.sampler = Sampler(pid, key, interpreter, self.rows["samples"])
                ledger.update(key, python=interpreter.version)
        except Unsupported as error:
            ledger.add_gaps(key, {"python": str(error)})
        except PermissionError:
            # A process that is exiting refuses too.
            if now - process.found_ns > _SCAN_NS and procfs.is_running(pid, process.started):
                ledger.add_gaps(
                    key, dict.fromkeys(("python", "native"), "reading it is not permitted")
                )
                ledger.update(key, preloaded=False)
        except (OSError, Torn, Replaced):
            pass

    def _detach(self, process: _Watched, now: int) -> None:
        if process.sampler:
            process.sampler.close(now)
        process.sampler, process.found_ns, process.retry_ns = None, now, now

    def _list_libraries(self, process: _Watched, now: int) -> None:
        """Ever more rarely, and not while the loader may still be at work."""
        if now > max(process.list_libraries_ns, process.found_ns + _SCAN_NS):
            process.list_libraries_ns = now + min(2 * (now - process.found_ns), 30 * 10**9)
            with suppress(OSError):
                if maps := procfs.read(f"{process.pid}/maps").decode(errors="replace"):
                    self._ledger.saw_libraries(process.key, [maps])

    def count(self) -> None:
        """Reads each process's CPU time and memory, and notices those that have ended."""
        now, used_ns, text = time.monotonic_ns(), 0, self.catalogue.text
        for process in list(self._watched.values()):
            stat = None
            with suppress(OSError):
                stat = procfs.stat(process.pid)
            alive = stat is not None and stat.started == process.started
            if stat and alive and self.recording:
                readings = {"cpu_s": stat.cpu_ns}
                if stat.rss_bytes:
                    readings |= {"rss_bytes": stat.rss_bytes, "threads": stat.threads}
                if procfs.HAS_SCHEDULER_STATISTICS and now > process.read_queues_ns:
                    process.read_queues_ns = now + stat.threads * _QUEUES_NS
                    with suppress(OSError):
                        readings["queued_s"] = process.total_queued_ns()
                self.rows["counters"] += [
                    (process.key, now, text(name), value, NULL) for name, value in readings.items()
                ]
            if stat is None or not alive or (stat.state == "Z" and stat.threads == 1):
                self._detach(self._watched.pop(process.pid), now)
                self._ledger.update(process.key, ended=True)
                continue
            self._list_libraries(process, now)
            used_ns += stat.cpu_ns - process.cpu_ns
            process.cpu_ns = stat.cpu_ns
            if stat.name != process.program and process.sampler is None:
                process.program = stat.name
                self._detach(process, now)
        if self._counted_ns and now - self._counted_ns > _COUNTERS_NS:
            self._pace.observe_load(used_ns / (now - self._counted_ns))
        self._counted_ns = now

    def release(self) -> None:
        """Lets go of every process's memory, so that a later sample starts afresh."""
        now = time.monotonic_ns()
        for process in self._watched.values():
            if process.sampler:
                self._detach(process, now)

    def take(self) -> Observations:
        for process in self._watched.values():
            if process.sampler:
                process.sampler.cut()
        catalogue = self.catalogue
        found = {table: tables.from_rows(_ROWS[table], rows) for table, rows in self.rows.items()}
        found["stacks"] = tables.from_rows(tables.TABLES["stacks"], catalogue.rows)
        names, catalogue.names = catalogue.names, {}
        catalogue.rows.clear()
        for rows in self.rows.values():
            rows.clear()
        return Observations(found, names)

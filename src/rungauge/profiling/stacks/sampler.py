"""Samples every Python thread of one process."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from rungauge.machine import procfs
from rungauge.profiling.stacks.interpreter import Interpreter, Replaced, Torn
from rungauge.profiling.stacks.weights import Account
from rungauge.run.tables import NULL

SAMPLE = ("process", "tid", "start_ns", "stack", "wall_ns", "cpu_ns", "gil_ns")
Sample = list[int]

_DORMANT_NS = 10**9
_RELIST_NS = 250_000_000
_ATTEMPTS = 3


class _Thread:
    def __init__(self, pid: int, task: int, tid: int, now: int) -> None:
        self.task, self.tid = task, tid
        self.addresses = (0, 0)
        self._stat = open(f"/proc/{pid}/task/{task}/stat", "rb", buffering=0)  # noqa: SIM115
        self._schedule = None
        with suppress(OSError):
            if procfs.HAS_SCHEDULER_STATISTICS:
                self._schedule = open(f"/proc/{pid}/task/{task}/schedstat", "rb", buffering=0)  # noqa: SIM115
        self.totals = b""
        self.changed_ns = now
        self.runnable = True
        self.seen: dict[bool, tuple[int | None, bool | None]] = {}  # Last stack and GIL, by state.
        self.pending: Sample | None = None  # Grows for as long as the thread sleeps.
        self.account = Account(now, *self.times(self.read_totals()))

    def close(self) -> None:
        self._stat.close()
        if self._schedule:
            self._schedule.close()

    def read_totals(self) -> bytes:
        return os.pread((self._schedule or self._stat).fileno(), 512, 0)

    def times(self, totals: bytes) -> tuple[int, int | None]:
        if self._schedule is None:
            return procfs.parse_stat(totals).cpu_ns, None
        cpu, queued, _ = totals.split()
        return int(cpu), int(queued)

    @property
    def exact(self) -> bool:
        return self._schedule is not None

    def is_runnable(self) -> bool:
        stat = os.pread(self._stat.fileno(), 64, 0)
        return stat[stat.rfind(b")") + 2 :].startswith(b"R")


class Sampler:
    def __init__(
        self, pid: int, key: int, interpreter: Interpreter, out: list[Sequence[int]]
    ) -> None:
        self._pid, self._key, self._interpreter, self._out = pid, key, interpreter, out
        self._main_tid = procfs.inner_id(str(pid))
        self._threads: dict[int, _Thread] = {}
        self._by_task: dict[int, _Thread] = {}
        self._listed_ns = 0
        self.evaluator = interpreter.evaluator

    def runs_python(self, task: int) -> bool:
        """Whether the thread, by the id that we see, was last seen running under a Python frame."""
        thread = self._by_task.get(task)
        return thread is not None and thread.seen.get(True, (0,))[0] is not None

    def frames(self, task: int) -> tuple[int, ...] | None:
        """Its frames now, or None if they cannot be read."""
        with suppress(Torn, Replaced, KeyError):
            return self._interpreter.frames(self._by_task[task].addresses[0], time.monotonic_ns())
        return None

    def close(self, now: int) -> None:
        for tid in list(self._threads):
            self._drop(tid, now)
        self._interpreter.close()

    def _drop(self, tid: int, now: int) -> None:
        thread = self._threads.pop(tid)
        self._by_task.pop(thread.task, None)
        for runnable, (stack, gil) in thread.seen.items():
            self._emit(thread, now, stack, gil, *thread.account.settle(runnable))
        thread.close()

    def cut(self) -> None:
        """The samples so far are about to be stored, and must not grow any more."""
        for thread in self._threads.values():
            thread.pending = None

    def _list_threads(self, now: int) -> None:
        found = self._interpreter.threads(self._main_tid)
        for tid in self._threads.keys() - found.keys():
            self._drop(tid, now)
        new = found.keys() - self._threads.keys()
        tasks = self._tasks() if new and self._main_tid != self._pid else {}
        for tid in new:
            with suppress(OSError):
                self._threads[tid] = _Thread(self._pid, tasks.get(tid, tid), tid, now)
        for tid, thread in self._threads.items():
            thread.addresses = found[tid]
            self._by_task[thread.task] = thread
        self._listed_ns = now if found else 0

    def _tasks(self) -> dict[int, int]:
        """Our ids for the threads of a process in another pid namespace."""
        tasks = {}
        for task in os.listdir(f"/proc/{self._pid}/task"):
            with suppress(OSError):
                tasks[procfs.inner_id(f"{self._pid}/task/{task}")] = int(task)
        return tasks

    def sample(self, now: int, threads_started: bool) -> None:
        if threads_started:
            # A new thread fills in its state a moment after it starts, so look twice.
            self._listed_ns = min(self._listed_ns, now - _RELIST_NS + 20_000_000)
        if now - self._listed_ns > _RELIST_NS:
            with suppress(Torn, OSError):
                self._list_threads(now)
        for thread in list(self._threads.values()):
            try:
                self._sample(thread, now)
            except OSError:
                self._drop(thread.tid, now)

    def _sample(self, thread: _Thread, now: int) -> None:
        totals = thread.read_totals()
        changed = totals != thread.totals or not thread.exact
        if changed:
            thread.totals, thread.changed_ns = totals, now
        # A thread that has woken but still queues for a CPU shows no change in its totals.
        dormant = not thread.runnable and now - thread.changed_ns > _DORMANT_NS
        runnable = not dormant and thread.is_runnable()
        moved = changed or runnable or thread.runnable
        if moved or runnable not in thread.seen:
            thread.pending = None
            if not self._look(thread, runnable, now):
                thread.totals = b""
                return
        thread.runnable = runnable
        wall, cpu = thread.account.charge(now, *thread.times(totals), runnable)
        self._emit(thread, now, *thread.seen[runnable], wall, cpu)

    def _look(self, thread: _Thread, runnable: bool, now: int) -> bool:
        for _ in range(_ATTEMPTS):
            with suppress(Torn):
                gil = self._interpreter.holds_gil(*thread.addresses)
                thread.seen[runnable] = self._interpreter.stack(thread.addresses[0], now), gil
                return True
        self._listed_ns = 0
        return False

    def _emit(
        self, thread: _Thread, now: int, stack: int | None, gil: bool | None, wall: int, cpu: int
    ) -> None:
        if stack is None or not (wall or cpu):
            return
        sample = thread.pending
        if sample is None or sample[3] != stack:
            sample = [self._key, thread.tid, now, stack, 0, 0, NULL if gil is None else 0]
            thread.pending = sample
            self._out.append(sample)
        sample[4] += wall
        sample[5] += cpu
        if gil:
            sample[6] += wall

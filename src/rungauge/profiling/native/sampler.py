"""Turns the kernel's samples into rows, with as much effort as the machine can spare.

A Python thread's native frames are joined to its Python stack only when that can be read within
a fraction of a millisecond. The time of its other samples goes to the next one that is joined.

On a busy machine only some samples are unwound. The others borrow the last stack that was seen at
their address, so the shares of hot functions still rest on every sample.
"""

import os
import queue
import random
import select
import struct
import threading
import time
from collections import Counter
from contextlib import suppress
from operator import itemgetter
from typing import NamedTuple

from rungauge.probe import library
from rungauge.profiling.ledger import Ledger
from rungauge.profiling.native import perf
from rungauge.profiling.native.spaces import Files, Place, Space
from rungauge.profiling.native.tasks import Task, Tasks
from rungauge.profiling.native.unwind import MACHINE, unwind
from rungauge.profiling.pace import Pace
from rungauge.profiling.watcher import Watcher

_FRESH_NS = 250_000
_PATIENCE = 50  # Samples, after which one is kept without its Python stack.
_NAMING_NS = 10 * 10**9  # Loading symbols waits for an idle CPU, but no longer than this.
_PROBE = os.path.basename(library.PATH)  # Its wrappers are no part of the job's call paths.
_MOST_SPOTS = 20_000
_CUT_OFF = "(rest of the stack)"
_COUNTED = struct.Struct("<8xQQIIQ")
_REGISTERS_AT = 32
_COUNTER_AT = _REGISTERS_AT + 8 * MACHINE.sampled.index(MACHINE.counter)
_STACK_AT = _REGISTERS_AT + 8 * len(MACHINE.sampled)


class _Sample(NamedTuple):
    """Unwound, and still to be named."""

    origin: tuple[int, int, int]  # The process, the thread and the time.
    places: list[Place]
    callers: tuple[int, ...] | None  # Python's frames. None if the stack was cut off.
    amount: int
    counter: str | None = None


class NativeSampler:
    def __init__(
        self, events: perf.Events, ledger: Ledger, watcher: Watcher, pace: Pace, files: Files
    ) -> None:
        self._failure: str | None = None
        self._started = bool(events.stacks)
        self._events, self._ledger, self._watcher, self._pace = events, ledger, watcher, pace
        self.tasks = Tasks(ledger, watcher, files)
        self._requests: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._pending: list[_Sample] = []
        self._frames: dict[Place, int] = {}
        self._owed: Counter[int] = Counter()
        self._lost: Counter[int] = Counter()
        self._credit: dict[int, float] = {}
        self._spots: dict[tuple[int, int], _Sample] = {}
        self._spaces: dict[int, Space] = {}  # Each thread's spots hold until it calls exec.
        self._running: dict[str, int] = {}
        self._sample_s = 1e-4
        self._named_ns = time.monotonic_ns() + 10**9  # By then the load is known.
        self._saw_python = False

    def coverage(self) -> dict[str, str]:
        if self._failure or not self._started:
            gap = f"not recorded: {self._failure or 'no process could be attached to'}"
            return {"native": gap, "counters": gap}
        refused = self._events.refused
        counted = [name for name in self._events.counters if name not in refused]
        state = f"recorded: {', '.join(counted)}" if counted else "not recorded: --counters none"
        if refused:
            gap = next(iter(refused.values()))
            state = f"{state}; {gap}" if counted else f"not recorded: {gap}"
        return {"native": "recorded", "counters": state}

    def attach(self, pid: int) -> None:
        """Also samples a process that the command did not start, unless its ancestor is sampled."""
        self._requests.put(pid)

    def _serve_requests(self) -> None:
        while not self._requests.empty():
            if (pid := self._requests.get()) not in self.tasks.by_pid:
                with suppress(OSError):  # It has ended.
                    self.tasks.attach(pid)
                    for tid in os.listdir(f"/proc/{pid}/task"):
                        try:
                            self._events.follow(int(tid))
                            self._started = True
                        except perf.Unavailable as error:
                            if os.path.exists(f"/proc/{pid}/task/{tid}"):
                                self._failure = str(error)
                                break

    def run(self, stop: threading.Event) -> None:
        events = self._events
        try:
            while not stop.is_set():
                began = time.thread_time()
                # A ring must not fill up while we rest.
                room = events.ring_bytes // max(events.stack_bytes, 1) * events.period_ns / 2e9
                longest_s, share = min(max(room, 0.01), 0.1), self._pace.share / 2
                self._saw_python = False
                self._drain(quota=share * longest_s / self._sample_s)
                self._serve_requests()
                if joining := self._saw_python:
                    waiter = select.poll()
                    for ring in events.stacks:
                        waiter.register(ring.file, select.POLLIN)
                    waiter.poll(0)  # Clears what we have already read.
                    if waiter.poll(min(2 * events.period_ns / 1e6, 50)):
                        self._drain(quota=1)
                spent = time.thread_time() - began
                due = 5 * 10**8 if self._pace.has_spare_cpu else _NAMING_NS
                if time.monotonic_ns() - self._named_ns > due:
                    self._name()
                rest = max(spent / share, events.period_ns / 1e9) if joining else longest_s
                stop.wait(min(rest, longest_s) * random.uniform(0.5, 1.2))
            events.stop()
            self._drain(quota=2000)
            self._name()
        finally:
            events.close()

    def _drain(self, quota: float) -> None:
        events = self._events
        # Stacks first: the mappings that they need were written before them.
        stacks = [(ring, *record) for ring in events.stacks for record in ring.records()]
        timeline = []
        for ring, kind, misc, at in stacks:
            if kind == perf.SAMPLE and self._watcher.recording:
                timeline.append((ring.word(at + 16), kind, misc, at, ring))
            elif kind == perf.LOST:
                self._lost[ring.file] += ring.word(at + 16)
        chance = min(1.0, max(quota, 1) / max(len(timeline), 1))
        for ring in events.sides:
            for kind, misc, at in ring.records():
                if kind in (perf.SAMPLE, perf.FORK, perf.EXIT, perf.COMM, perf.MMAP2):
                    moment = ring.word(at + (ring.word(at) >> 48) - 8)
                    timeline.append((moment, -kind, misc, at, ring))
        timeline.sort(key=itemgetter(0))
        for moment, kind, misc, at, ring in timeline:
            if kind == perf.SAMPLE:
                self._take_stack(ring, at, moment, chance)
            elif kind != -perf.SAMPLE:
                self.tasks.hear(-kind, misc, ring.read(at))
            elif self._watcher.recording:
                self._take_count(ring.read(at))
        for ring in (*events.stacks, *events.sides):
            ring.release()

    def _take_stack(self, ring: perf.Ring, at: int, moment: int, chance: float) -> None:
        tid, pid = divmod(ring.word(at + 8), 1 << 32)
        task = self.tasks.by_pid.get(pid)
        if task is None or ring.word(at + 24) != 2:  # Only 64-bit programs.
            return
        weight: float = 1 + self._lost.pop(ring.file, 0)
        callers: tuple[int, ...] | None = None
        stop, spot = range(0), None
        if python := self._watcher.python_thread(pid, tid):
            self._saw_python = True
            self._owed[tid] += int(weight)
            if time.monotonic_ns() - moment < _FRESH_NS:
                with self._ledger.lock:
                    if time.monotonic_ns() - moment < _FRESH_NS:
                        callers = python.frames(tid)
            if callers is None and self._owed[tid] < _PATIENCE:
                return
            weight, stop = self._owed.pop(tid), python.evaluator
        else:
            spot = tid, ring.word(at + _COUNTER_AT) >> 4  # Functions are aligned to 16 bytes.
            known = self._spots.get(spot) if task.space is self._spaces.get(tid) else None
            if self._is_drawn(ring, chance):
                weight /= 1 if known else chance
            elif known:
                amount = round(weight * self._events.period_ns)
                self._pending.append(_Sample((*known.origin[:2], moment), *known[1:3], amount))
                return
            else:
                self._lost[ring.file] += int(weight) - 1
                return
        began = time.thread_time()
        registers = memoryview(ring.read(at + _REGISTERS_AT, _STACK_AT - _REGISTERS_AT)).cast("Q")
        room = ring.word(at + _STACK_AT)
        filled = ring.word(at + _STACK_AT + 8 + room) if room else 0
        stack = memoryview(ring.read(at + _STACK_AT + 8, filled & -8)).cast("Q")
        places, whole = unwind(task.space, registers, stack, stop)
        places[1:] = [place for place in places[1:] if not place[0].binary.path.endswith(_PROBE)]
        if whole and not python:
            callers = ()
        elif not whole and callers:
            callers = (self._cut_off(), *callers)
        amount = round(weight * self._events.period_ns)
        self._pending.append(_Sample(self._origin(task, tid, moment), places, callers, amount))
        if spot:
            if self._spaces.setdefault(tid, task.space) is not task.space or (
                len(self._spots) > _MOST_SPOTS
            ):
                self._spots, self._spaces = {}, {tid: task.space}
            self._spots[spot] = self._pending[-1]
        self._sample_s += (min(time.thread_time() - began, 0.002) - self._sample_s) * 0.05

    def _is_drawn(self, ring: perf.Ring, chance: float) -> bool:
        """Evenly, which errs far less than a coin for each sample would."""
        drawn, self._credit[ring.file] = divmod(self._credit.get(ring.file, 0.5) + chance, 1)
        return bool(drawn)

    def _cut_off(self) -> int:
        with self._ledger.lock:
            return self._watcher.catalogue.frame(_CUT_OFF, "", None, "")

    def _origin(self, task: Task, tid: int, moment: int) -> tuple[int, int, int]:
        return self.tasks.identify(task), self.tasks.inner_tid(task, tid), moment

    def _take_count(self, record: bytes) -> None:
        identifier, address, pid, tid, moment = _COUNTED.unpack_from(record)
        if (task := self.tasks.by_pid.get(pid)) and identifier in self._events.periods:
            name, period = self._events.periods[identifier]
            places = [place] if (place := task.space.place(address)) else []
            origin = self._origin(task, tid, moment)
            self._pending.append(_Sample(origin, places, () if places else None, period, name))

    def _scales(self) -> dict[str, float]:
        """A counter that had the hardware for part of the time stands for all of it."""
        before, self._running = self._running, self._events.running_ns()
        ran = {name: total - before.get(name, 0) for name, total in self._running.items()}
        return {name: max(ran["clock"] / own, 1) for name, own in ran.items() if own > 0}

    def _name(self) -> None:
        pending, self._pending, frames = self._pending, [], self._frames
        distinct = {id(sample.places): sample for sample in pending}
        new = {place for sample in distinct.values() for place in sample.places} - frames.keys()
        located = [(place, place[0].locate(place[1])) for place in new]
        scales, cut_off, watcher = self._scales(), self._cut_off(), self._watcher
        with self._ledger.lock:
            for place, location in located:
                frames[place] = watcher.catalogue.frame(*location, place[0].binary.path)
            stacks = {
                key: watcher.catalogue.stack(
                    (
                        *(frames[p] for p in s.places),
                        *((cut_off,) if s.callers is None else s.callers),
                    )
                )
                for key, s in distinct.items()
            }
            for origin, places, _, amount, counter in pending:
                stack = stacks[id(places)]
                if counter:
                    value = round(amount * scales.get(counter, 1))
                    watcher.rows["counts"].append(
                        (*origin, stack, watcher.catalogue.text(counter), value)
                    )
                else:
                    watcher.rows["native"].append((*origin, stack, amount))
            self.tasks.tidy()
        self._named_ns = time.monotonic_ns()

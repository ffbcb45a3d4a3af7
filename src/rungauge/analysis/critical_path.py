"""The chain of work that a step's end waited for, across hosts, streams and ranks.

It is walked backwards. Device work waited for whichever came later: its launch, or the work that
ended last before it. A host waited for its device or for a collective. A collective waited for the
rank that came last, and the walk goes on there, on that rank's own clock.
"""

from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from rungauge.analysis import phases
from rungauge.analysis.breakdown import Breakdown
from rungauge.analysis.study import Study
from rungauge.run.records import Phase
from rungauge.run.tables import NULL, Column

_LONGEST = 200_000  # Stretches, which bounds the time taken.
_ROUNDING_NS = 1000


class Stretch(NamedTuple):
    process: int
    rank: int
    start_ns: int
    end_ns: int
    what: str
    stream: int | None = None


class Part(Struct):
    rank: int
    what: (
        str  # `host`, with its phase; `device compute`; `device memory`; `communication`; `queue`.
    )
    seconds: float


class CriticalPath(Struct):
    step: int | None  # One of median length, or None for a run without steps.
    length_s: float
    parts: list[Part]


class _Place(NamedTuple):
    """A moment on a process's host, or the end of one of its device's activities."""

    process: int
    time_ns: int
    activity: int = NULL


class _Side:
    """One process, arranged for looking back."""

    def __init__(self, part: Breakdown, rows: dict[str, Column], start_ns: int) -> None:
        self.part, self.start_ns = part, start_ns
        own = np.flatnonzero((rows["process"] == part.process) & (rows["end_ns"] != NULL))
        on_host = own[rows["activity"][own] == NULL]
        self.calls = on_host[np.argsort(rows["end_ns"][on_host])]
        self.call_ends = rows["end_ns"][self.calls]
        self.kernel_calls = dict(zip(rows["activity"][own].tolist(), own.tolist(), strict=True))
        self.waits = part.host.covers[Phase.COMMUNICATION - 1]

    @cached_property
    def _by_end(self) -> tuple[Column, Column]:
        assert self.part.work
        order = np.argsort(self.part.work.ends, kind="stable")
        return order, self.part.work.ends[order]

    def ended_by(self, time_ns: int, besides: int = NULL) -> int:
        """The activity that ended last, if any. Only an earlier one can precede `besides`."""
        order, ends = self._by_end
        at = int(ends.searchsorted(time_ns + _ROUNDING_NS, "right")) - 1
        while at >= 0 and besides != NULL and order[at] >= besides:
            at -= 1
        return int(order[at]) if at >= 0 else NULL


class _Walk:
    def __init__(self, study: Study, starts: dict[int, int]) -> None:
        self._rows, self.stretches = study.calls.rows, list[Stretch]()
        self._parts = {part.process: part for part in study.breakdowns if part.process in starts}
        self._starts, self._sides = starts, dict[int, _Side]()

    def _side(self, process: int) -> _Side:
        if process not in self._sides:
            self._sides[process] = _Side(self._parts[process], self._rows, self._starts[process])
        return self._sides[process]

    def _add(self, side: _Side, start: int, end: int, what: str, stream: int | None = None) -> None:
        if end > (start := max(start, side.start_ns)):
            part = side.part
            self.stretches.append(Stretch(part.process, part.rank, start, end, what, stream))

    def _latecomer(self, row: int) -> int:
        last = int(self._rows["last"][row])
        return last if last != NULL and self._rows["process"][last] in self._parts else row

    def _from_device(self, side: _Side, activity: int) -> _Place:
        if activity in side.kernel_calls:
            row = self._latecomer(side.kernel_calls[activity])
            if self._rows["activity"][row] != NULL:
                side, activity = (
                    self._side(int(self._rows["process"][row])),
                    int(self._rows["activity"][row]),
                )
        work, process = side.part.work, side.part.process
        assert work
        start = int(work.starts[activity])
        what = "device compute" if work.is_kernel[activity] else "device memory"
        what = "communication" if work.communicates[activity] else what
        stream = int(work.streams[activity])
        self._add(side, start, int(work.ends[activity]), what, stream)
        before = side.ended_by(start, activity)
        freed = min(int(work.ends[before]), start) if before != NULL else 0
        ready = min(int(work.returned[activity]), start)
        self._add(side, max(freed, ready), start, "queue", stream)
        return _Place(process, freed, before) if freed > ready else _Place(process, ready)

    def _from_host(self, side: _Side, time_ns: int) -> _Place:
        work, process = side.part.work, side.part.process
        at = int(side.waits.ends.searchsorted(time_ns, "right")) - 1
        talked = int(side.waits.ends[at]) if at >= 0 else 0
        sync = int(work.waits["end_ns"].searchsorted(time_ns, "right")) - 1 if work else -1
        synced = int(work.waits["end_ns"][sync]) if work and sync >= 0 else 0
        self._add(side, resumed := max(talked, synced), time_ns, "host")
        if work and synced > talked:
            entered, last = int(work.waits["start_ns"][sync]), side.ended_by(synced)
            if last != NULL and work.ends[last] > entered and work.launched[last] < entered + 1:
                self._add(side, int(work.ends[last]), synced, "queue")
                return _Place(process, min(int(work.ends[last]), synced - 1), last)
            self._add(side, entered, synced, "host")
            return _Place(process, entered)
        entered = int(side.waits.starts[at]) if talked else 0
        call = int(side.call_ends.searchsorted(resumed + _ROUNDING_NS, "right")) - 1
        if talked and call >= 0 and side.call_ends[call] > entered:
            row = self._latecomer(int(side.calls[call]))
            self._add(side, int(side.call_ends[call]), resumed, "communication")
            side, began = (
                self._side(int(self._rows["process"][row])),
                int(self._rows["start_ns"][row]),
            )
            self._add(side, began, int(self._rows["end_ns"][row]), "communication")
            return _Place(side.part.process, began - 1)
        self._add(side, entered, resumed, "communication")
        return _Place(process, entered)

    def run(self, process: int, end_ns: int) -> None:
        side = self._side(process)
        last = side.ended_by(end_ns) if side.part.work else NULL
        on_device = side.part.work and last != NULL and side.part.work.ends[last] >= end_ns
        place, seen = _Place(process, end_ns, last if on_device else NULL), set[_Place]()
        while (
            place.time_ns > self._starts[place.process]
            and place not in seen
            and len(seen) < _LONGEST
        ):
            seen.add(place)
            side = self._side(place.process)
            on_host = place.activity == NULL
            place = (
                self._from_host(side, place.time_ns)
                if on_host
                else self._from_device(side, place.activity)
            )


def _typical(study: Study) -> tuple[int | None, dict[int, tuple[int, int]]]:
    """A step of median length, and its bounds in each process."""
    if (grid := study.grid) is None:
        works = {p.process: p.work.busy for p in study.breakdowns if p.work and len(p.work.busy)}
        return None, {
            key: (int(c.starts[0]), int(c.ends[-1])) for key, c in works.items() if not study.series
        }
    order = np.argsort(grid.phases.sum(axis=2).max(axis=0), kind="stable")
    number = int(grid.numbers[order[len(order) // 2]])
    return number, {
        part.process: part.window(int(np.flatnonzero(part.series.numbers == number)[0]))
        for part in grid.parts
        if part.series
    }


def walk(study: Study) -> tuple[int | None, list[Stretch]]:
    """The step, and its path from the first stretch to the last."""
    number, windows = _typical(study)
    if not windows:
        return None, []
    found = _Walk(study, {process: start for process, (start, _) in windows.items()})
    last = max(windows, key=lambda process: windows[process][1])
    found.run(last, windows[last][1])
    return number, found.stretches[::-1]


def critical_path(study: Study) -> CriticalPath | None:
    number, stretches = walk(study)
    if not stretches:
        return None
    totals: Counter[tuple[int, str]] = Counter()
    for stretch in stretches:
        if stretch.what != "host":
            totals[stretch.rank, stretch.what] += stretch.end_ns - stretch.start_ns
    for part in study.breakdowns:
        if own := [s[2:4] for s in stretches if s.what == "host" and s.process == part.process]:
            for name, spent in zip(
                phases.NAMES, part.host.within(*np.array(own).T).sum(axis=0), strict=True
            ):
                totals[part.rank, name if name == "communication" else f"host {name}"] += int(spent)
    parts = [Part(rank, what, spent / 1e9) for (rank, what), spent in totals.most_common() if spent]
    return CriticalPath(number, totals.total() / 1e9, parts)

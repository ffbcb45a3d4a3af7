"""What one process's devices did, and why they stood idle."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import Struct

from rungauge.analysis import phases
from rungauge.analysis.intervals import Cover, Labelled, Mask, disjoint
from rungauge.analysis.steps import Series
from rungauge.run import tables
from rungauge.run.reader import Run
from rungauge.run.records import Kind, Phase
from rungauge.run.tables import NULL, Column, Columns

COMMUNICATING = (
    r"(?i)^(void )?(\w+::)*(nccl|rccl|msccl|hccl|oneccl)|\b(nccl|rccl)(Dev)?Kernel|_ccl_"
)
BLOCKING = (
    r"Synchronize|Memcpy|Free|clFinish|clWaitForEvents|clEnqueue(Read|Write|Map)|[qQ]ueueFinish"
)
REASONS = ("data", "communication", "synchronization", "launch", "host", "queue")

_BLOCKED_NS = 20_000  # A call that returns sooner did not wait for the device.
_QUEUED_NS = 200_000  # Work that starts this long after its launch stood behind other work.
LAUNCH_GAP_NS = 1_000_000  # A host that launches nothing for longer is doing something else.


class Idle(Struct):
    """What the device was waiting for."""

    data_s: float  # The host is fetching a batch.
    communication_s: float  # The host is waiting for other ranks.
    synchronization_s: float  # The host would be ahead, had it not waited for the device.
    launch_s: float  # The host launches work more slowly than the device does it.
    host_s: float  # The host launches nothing for over a millisecond.
    queue_s: float  # The next work is launched already.


class Device(Struct):
    """Over `covered_s`. Compute and communication both count where they overlap."""

    compute_s: float
    communication_s: float
    overlap_s: float
    memory_s: float  # Copies and fills beside no kernel.
    idle_s: float
    idle: Idle
    covered_s: float


@dataclass
class Account:
    """Nanoseconds, with a row for each window."""

    busy: Column  # By the phase that launched the work. Exposed communication has its own.
    idle: Column  # By the phase that the host was in.
    reasons: Column


class Work:
    """`activities` and `calls` are in order of their starts.

    `matches` marks the kernels that communicate, and the calls that may wait for the device.
    """

    def __init__(self, activities: Columns, calls: Columns) -> None:
        self.starts, self.ends = activities["start_ns"], activities["end_ns"]
        self.names, self.streams = activities["name"], activities["stream"]
        self.is_kernel = activities["kind"] == Kind.KERNEL
        self.communicates: Mask = self.is_kernel & (activities["matches"] == 1)
        # A runtime call and the driver call inside it share a correlation; the outer one is first.
        known, firsts = np.unique(calls["correlation"], return_index=True)
        at = np.searchsorted(known, activities["correlation"])
        self.linked: Mask = np.append(known, NULL)[at] == activities["correlation"]
        self.linked &= activities["correlation"] != NULL
        call = np.where(self.linked, np.append(firsts, -1)[at], -1)
        self.launched, self.returned, self.tids = (
            np.where(self.linked, np.append(calls[name], 0)[call], NULL)
            for name in ("start_ns", "end_ns", "tid")
        )
        own = np.bincount(
            call[self.linked], (self.ends - self.starts)[self.linked], len(calls["tid"])
        )
        blocked = calls["end_ns"] - calls["start_ns"] - own.astype(np.int64)
        waits = np.flatnonzero((calls["matches"] == 1) & (blocked > _BLOCKED_NS))
        waits = waits[np.argsort(calls["end_ns"][waits])]
        self.waits = tables.take(calls | {"blocked_ns": blocked}, waits)

    def _cover(self, rows: Mask) -> Cover:
        return Cover(self.starts[rows], self.ends[rows])

    @cached_property
    def busy(self) -> Cover:
        return Cover(self.starts, self.ends)

    def windows(self, series: Series, thinned_ns: int) -> tuple[Mask, Column, Column]:
        """Which steps were traced, and for each step when the device had it."""
        step = np.searchsorted(series.host_starts, self.launched, "right") - 1
        rows = np.flatnonzero(self.linked & (step >= 0) & (self.launched < series.host_ends[step]))
        present, firsts = np.unique(step[rows], return_index=True)
        traced = np.isin(np.arange(len(series.numbers)), present) & (
            series.host_starts > thinned_ns
        )
        starts, ends = series.host_starts.copy(), series.host_ends.copy()
        np.maximum.at(ends, step[rows], self.ends[rows])
        first = rows[firsts]
        # What the device still had to do of an untraced step is taken to equal this one's tail.
        tails = 0 if traced.all() else ends[present] - series.host_ends[present]
        guesses = np.minimum(starts[present] + tails, self.starts[first])
        guesses = np.where(
            self.starts[first] - self.returned[first] > _QUEUED_NS, self.starts[first], guesses
        )
        alone = ~np.append(False, traced)[present]
        starts[present[alone]] = guesses[alone]
        ends[traced] = np.maximum.accumulate(ends[traced])
        starts[traced] = np.maximum(starts[traced], np.append(0, ends[traced])[:-1])
        return traced, starts, np.maximum(starts, ends)

    def account(self, host: Labelled, starts: Column, ends: Column) -> Account:
        working = np.flatnonzero(~self.communicates)
        order, begins, finishes = disjoint(self.starts[working], self.ends[working])
        causes = np.where(self.linked, self.launched, self.starts)[working][order]
        busy = Labelled(begins, finishes, host.at(causes) + 1, len(phases.NAMES) + 1)
        by_phase = busy.within(starts, ends)[:, 1:]
        by_phase[:, Phase.COMMUNICATION] += self.busy.within(starts, ends) - by_phase.sum(axis=1)
        idle = np.zeros_like(by_phase)
        for label, cover in enumerate(host.covers, 1):
            idle[:, label] = cover.without(self.busy, starts, ends)
        idle[:, phases.OTHER] = ends - starts - by_phase.sum(axis=1) - idle[:, 1:].sum(axis=1)
        return Account(by_phase, idle, self._reasons(host, starts, ends))

    def _reasons(self, host: Labelled, window_starts: Column, window_ends: Column) -> Column:
        window, starts, ends = self.busy.gaps(window_starts, window_ends)
        following = np.minimum(np.searchsorted(self.starts, ends), len(self.starts) - 1)
        launched = np.where(self.linked, self.returned, self.starts)[following]
        queued = (launched <= starts) & (self.starts[following] >= ends)
        data, waiting = (
            host.covers[phase - 1].within(starts, ends) * ~queued
            for phase in (Phase.DATA, Phase.COMMUNICATION)
        )
        late = (ends - starts - data - waiting) * ~queued
        # Without a wait the host would be ahead by its length, and hide that much of what follows.
        wait = np.searchsorted(self.waits["end_ns"], ends, "right")
        after = np.bincount(wait, late, len(self.waits["end_ns"]) + 1)
        share = np.minimum(np.append(0, self.waits["blocked_ns"]) / np.maximum(after, 1), 1)
        hidden = (late * share[wait]).astype(np.int64)
        short, rest = late < LAUNCH_GAP_NS, late - hidden
        columns = data, waiting, hidden, rest * short, rest * ~short, (ends - starts) * queued
        sums = [np.bincount(window, column, len(window_starts)) for column in columns]
        return np.stack(sums, axis=1).astype(np.int64)

    def totals(self, host: Labelled, starts: Column, ends: Column) -> Column:
        """Nanoseconds of compute, communication, overlap, memory, each of REASONS, and in all."""
        computing, talking, either, busy = (
            cover.within(starts, ends).sum()
            for cover in (
                *(self._cover(self.is_kernel & ~self.communicates), self._cover(self.communicates)),
                *(self._cover(self.is_kernel), self.busy),
            )
        )
        shares = computing, talking, computing + talking - either, busy - either
        return np.array(
            [*shares, *self._reasons(host, starts, ends).sum(axis=0), (ends - starts).sum()]
        )


def described(totals: Column) -> Device:
    compute, communication, overlap, memory, *reasons, covered = (totals / 1e9).tolist()
    idle_s = float(totals[4:-1].sum() / 1e9)
    return Device(compute, communication, overlap, memory, idle_s, Idle(*reasons), covered)


def short_name(kernel: str) -> str:
    """Without a return type, parameters or template arguments, which can fill a page."""
    name = kernel.removeprefix("void ").replace("(anonymous namespace)::", "")
    return re.sub(r"(?<=\w)\(.*", "", re.sub(r"<.*", "<…>", name, flags=re.S), flags=re.S)


def works(run: Run) -> dict[int, Work]:
    """By process."""

    def rows(source: str, fields: str, pattern: str, where: str) -> dict[int, Columns]:
        found = run.columns(
            f"""SELECT process, start_ns + offset_ns AS start_ns, correlation, {fields},
                       start_ns + offset_ns + duration_ns AS end_ns,
                       e.name IN (SELECT id FROM _name WHERE regexp_matches(text, ?)) AS matches
                FROM {source} e JOIN _process USING (process)
                WHERE duration_ns IS NOT NULL AND kind {where} {Kind.RUNTIME:d}""",
            [pattern],
        )
        order = np.lexsort((found["start_ns"], found["process"]))
        for name, column in found.items():
            found[name] = column[order]
        return tables.split(found, "process")

    if not run.holds("device"):
        return {}
    calls = rows("(FROM stored_device UNION ALL BY NAME FROM stored_spans)", "tid", BLOCKING, "=")
    activities = rows("stored_device", "kind, e.name, stream", COMMUNICATING, "<>")
    none = tables.from_rows(("start_ns", "end_ns", "correlation", "tid", "matches"), [])
    return {process: Work(own, calls.get(process, none)) for process, own in activities.items()}

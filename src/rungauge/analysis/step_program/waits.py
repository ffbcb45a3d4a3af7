"""When a rank stood still for communication, and where each of its calls began and was needed."""

from typing import NamedTuple

import numpy as np

from rungauge.analysis.breakdown import Breakdown
from rungauge.analysis.intervals import Cover
from rungauge.run.records import Phase
from rungauge.run.tables import NULL, Column, Columns

_PROMPT_NS = 100_000  # Work that a kernel's end releases starts within this.
NEVER = np.iinfo(np.int64).max


class Timing(NamedTuple):
    """The arrays have an entry for each call."""

    waits: Cover
    launched: Column
    needed: Column  # NEVER if the rank was not seen to wait for it.
    ended: Column


def _both(one: Cover, other: Cover) -> Cover:
    return Cover(*Cover(*other.gaps(one.starts, one.ends)[1:]).gaps(one.starts, one.ends)[1:])


def first_ends(rows: Columns) -> Column:
    """For every rank's part in every call, when the first rank finished it.

    What a rank takes beyond that is its own doing. If one finished before another had begun, the
    call does not tie them together, or their clocks disagree, and each keeps its own end.
    """
    call = np.where(rows["last"] == NULL, np.arange(len(rows["last"])), rows["last"])
    ends, starts = rows["end_ns"].copy(), rows["start_ns"].copy()
    np.minimum.at(ends, call, rows["end_ns"])
    np.maximum.at(starts, call, rows["start_ns"])
    return np.where(ends[call] > starts[call], ends[call], rows["end_ns"])


def on_host(part: Breakdown, calls: Columns) -> Timing:
    """A call is needed by the first wait that outlasts it.

    A rank waits only while a call is under way. The rest of DDP's wait is spent copying gradients.
    """
    assert part.series
    starts, ends = calls["start_ns"], calls["first_end_ns"]
    blocking = calls["tid"] == part.series.steps["tid"][0]
    waits = part.host.covers[Phase.COMMUNICATION - 1] | Cover(starts[blocking], ends[blocking])
    first, outlasting = np.searchsorted(waits.ends, starts), np.searchsorted(waits.ends, ends)
    following = np.append(waits.starts, NEVER)[outlasting]
    previous = np.append(waits.ends, 0)[outlasting - 1]
    # The thread that ran a call may be put to sleep between releasing the rank and noting its end.
    overran = (outlasting > first) & (ends - previous < following - ends)
    overran &= ends - previous < previous - starts
    ends = np.where(overran, previous, ends)
    needed = np.where(overran, previous, np.maximum(following, ends))
    return Timing(_both(waits, Cover(starts, ends)), starts, needed, ends)


def on_device(part: Breakdown, calls: Columns) -> Timing:
    """The device waits if it computes nothing as a kernel ends, and that end lets work go on."""
    work = part.work
    assert work
    rows = np.flatnonzero(~work.communicates)
    starts, ends, kernels = calls["start_ns"], calls["end_ns"], calls["activity"]
    busy = Cover(work.starts[rows], work.ends[rows])
    following = np.searchsorted(work.starts[rows], ends)
    resumes, queued = (np.append(at[rows], NEVER)[following] for at in (work.starts, work.launched))
    blocked = Cover(work.waits["start_ns"], work.waits["end_ns"]).holds(ends - 1)
    held = ~busy.holds(ends - 1) & (blocked | (queued < ends) & (resumes - ends < _PROMPT_NS))
    # The whole stall counts, back through the kernels that were queued ahead of this one.
    idle_from = np.append(busy.ends, 0)[np.searchsorted(busy.ends, ends, "right") - 1]
    stalls, moving = Cover(idle_from[held], ends[held]), Cover(starts, ends)

    # A kernel is ready once the work launched before it is done, even if it then queues.
    by_launch = rows[np.argsort(work.launched[rows], kind="stable")]
    before = np.searchsorted(work.launched[by_launch], work.launched[kernels])
    done = np.append(0, np.maximum.accumulate(work.ends[by_launch]))[before]
    ready = np.minimum(starts, np.maximum(done, work.launched[kernels]))
    queues = moving.holds(starts - _PROMPT_NS)
    needed = np.where(held | stalls.holds(ends - 1), ends, NEVER)
    return Timing(_both(stalls, moving), np.where(queues, ready, starts), needed, ends)


def phases(part: Breakdown, start: int, end: int, on_its_device: bool) -> tuple[Column, Column]:
    """The moments at which phases end, and those phases. Device work has its launch's phase."""
    if on_its_device and (work := part.work):
        rows = np.flatnonzero(~work.communicates & (work.starts >= start) & (work.starts < end))
        moments = np.append(start, work.starts[rows])
        labels = part.host.at(np.append(start, work.launched[rows]))
    else:
        edges = [
            at[slice(*np.searchsorted(at, (start, end)))]
            for cover in part.host.covers
            for at in (cover.starts, cover.ends)
        ]
        moments = np.unique(np.concatenate([np.array([start]), *edges]))
        labels = part.host.at(moments)
    labels[labels == Phase.COMMUNICATION] = 0
    last = np.flatnonzero(np.diff(labels, append=-1))
    return np.append(moments[1:], end)[last], labels[last]

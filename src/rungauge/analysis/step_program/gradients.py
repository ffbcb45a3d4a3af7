"""The gradients of a job that never exchanged them, from the shapes that autograd accumulates."""

import math
import re

import numpy as np

from rungauge.analysis.breakdown import Breakdown, Floats
from rungauge.run.reader import Run
from rungauge.run.records import Phase

_TENSOR = re.compile(r"([\w:]*)\[([\d, ]*)\]")


def _size(inputs: str) -> float:
    if not (found := _TENSOR.search(inputs)):
        return 0
    named = {"half": 16, "double": 64}.get(found[1].lower().rpartition(":")[2], 32)
    bits = re.search(r"(?:float|complex)(\d+)", found[1].lower())
    return math.prod(map(int, re.findall(r"\d+", found[2]))) * (int(bits[1]) if bits else named) / 8


def accumulated(run: Run, part: Breakdown) -> tuple[Floats, Floats] | None:
    """For each gradient, the share of the last backward pass that precedes it, and its size."""
    _, rows = run.rows(
        """SELECT start_ns, inputs FROM _operators
           WHERE process = ? AND name = 'torch::autograd::AccumulateGrad' AND inputs IS NOT NULL
           ORDER BY start_ns""",
        [part.process],
    )
    passes = part.host.covers[Phase.BACKWARD - 1]
    times = np.array([time for time, _ in rows], np.int64)
    if not (inside := np.flatnonzero(passes.holds(times))).size:
        return None
    last = np.searchsorted(passes.starts, times[inside[-1]], "right") - 1
    start, end = passes.starts[last], passes.ends[last]
    own = np.flatnonzero((times >= start) & (times < end))
    shares = (times[own] - start) / (end - start)
    if work := part.work:
        # A device runs behind its host, so count the work that had been launched.
        launched = np.flatnonzero((work.launched >= start) & (work.launched < end))
        launched = launched[np.argsort(work.launched[launched])]
        done = np.append(0, np.cumsum((work.ends - work.starts)[launched]))
        if done[-1]:
            shares = done[np.searchsorted(work.launched[launched], times[own])] / done[-1]
    return shares, np.array([_size(rows[row][1]) for row in own])

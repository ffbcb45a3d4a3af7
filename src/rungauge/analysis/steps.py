"""Which steps show how fast the job runs: those after warm-up that recording did not slow."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rungauge.run import tables
from rungauge.run.reader import Run
from rungauge.run.tables import NULL, Columns

Mask = NDArray[np.bool_]

_WARM_UP = 1.5  # Leading steps this much slower than the median.
_DISTURBED = 0.003  # Of the step, spent on recording its operators.


@dataclass
class Series:
    """The steps of one process, in order."""

    process: int
    rank: int
    steps: Columns
    steady: Mask
    timed: Mask
    inflated: bool  # No undisturbed step was left to time.


def _steady(steps: Columns) -> Mask:
    durations = steps["duration_ns"]
    slow = durations > _WARM_UP * np.median(durations)
    slow[0] |= steps["step"][0] == 0  # Where the very first step began is only a guess.
    steady: Mask = ~np.logical_and.accumulate(slow)
    return steady if steady.any() else ~steady


def series(run: Run) -> list[Series]:
    steps = run.columns(
        """SELECT process, rank, tid, step, start_ns, duration_ns, overhead_ns,
                  has_operators, has_shapes, has_phases
           FROM steps ORDER BY process, start_ns"""
    )
    # Ranks wait for each other, so one that is slowed slows all, into the step that follows.
    disturbed = np.unique(steps["step"][steps["overhead_ns"] > _DISTURBED * steps["duration_ns"]])
    if len(np.unique(steps["rank"])) > 1:
        disturbed = np.union1d(disturbed, disturbed + 1)
    found = []
    for own in tables.split(steps, "process").values():
        if (rank := int(own["rank"][0])) == NULL:
            continue
        steady = _steady(own)
        clean = steady & ~np.isin(own["step"], disturbed)
        inflated = not clean.any()
        process = int(own["process"][0])
        found.append(Series(process, rank, own, steady, steady if inflated else clean, inflated))
    return found

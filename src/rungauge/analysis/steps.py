"""Which steps show how fast the job runs: those after warm-up that recording did not slow."""

from dataclasses import dataclass

import numpy as np

from rungauge.analysis.intervals import Mask
from rungauge.run import tables
from rungauge.run.reader import Run
from rungauge.run.tables import NULL, Column, Columns

_WARM_UP = 1.5  # Leading steps this much slower than the median.
_DISTURBED = 0.003  # Of the step, spent on recording its operators.


@dataclass
class Series:
    """The steps of one process, in order."""

    process: int
    rank: int
    steps: Columns
    disturbed: Mask

    def __post_init__(self) -> None:
        self.numbers = self.steps["step"]
        self.host_starts = self.steps["start_ns"]
        self.host_ends = self.host_starts + self.steps["duration_ns"]
        self.set_bounds(self.host_starts, self.host_ends)

    def set_bounds(self, starts: Column, ends: Column) -> None:
        """A device may finish a step long after its host."""
        self.starts, self.ends, self.durations = starts, ends, ends - starts
        slow = self.durations > _WARM_UP * np.median(self.durations)
        slow[0] |= self.numbers[0] == 0  # Where the very first step began is only a guess.
        steady: Mask = ~np.logical_and.accumulate(slow)
        self.steady = steady if steady.any() else ~steady
        clean = self.steady & ~self.disturbed
        self.inflated = not clean.any()  # No undisturbed step is left to time.
        self.timed = self.steady if self.inflated else clean

    def best_of(self, detailed: Mask) -> Mask:
        """Steady ones if there are any, and not the one slowed by shapes if there is another."""
        steady = detailed & self.steady
        preferences = (steady & (self.steps["has_shapes"] == 0), steady)
        return next((mask for mask in preferences if mask.any()), detailed)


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
    return [
        Series(process, int(own["rank"][0]), own, np.isin(own["step"], disturbed))
        for process, own in tables.split(steps, "process").items()
        if own["rank"][0] != NULL
    ]


def chosen(run: Run, masks: list[tuple[Series, Mask]]) -> tuple[str, int]:
    """SQL for a table of the masked steps' `process` and `step`, and how many those are."""
    rows = tables.concatenate(
        {"process": np.full(int(mask.sum()), own.process), "step": own.numbers[mask]}
        for own, mask in masks
    )
    return run.lend(rows or tables.from_rows(("process", "step"), [])), tables.row_count(rows)

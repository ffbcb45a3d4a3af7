"""What the analyses of one run share, each worked out once and only if it is asked for."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from rungauge.analysis import breakdown, ranks, steps
from rungauge.analysis.breakdown import Breakdown, Floats
from rungauge.analysis.collectives import Calls
from rungauge.analysis.stalls import CAUSES, Stalls
from rungauge.run.reader import Run
from rungauge.run.tables import Column


@dataclass
class Grid:
    """Seconds by rank and step, for the steps whose phases every rank has."""

    parts: list[Breakdown]
    numbers: Column
    phases: Floats  # With a third axis, for the phases.
    stalls: Floats


class Study:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.series = steps.series(run)
        self.breakdowns = breakdown.breakdowns(run, self.series)  # They may move steps' bounds.
        self.stalls = Stalls(run)
        self.ranks = ranks.ranks(run, self.breakdowns, self.stalls)
        self.step_s = max((rank.step_s for rank in self.ranks if rank.step_s), default=None)

    @property
    def span_s(self) -> float:
        """What savings are shares of: a step, or else the run."""
        return self.step_s or self.run.end_ns / 1e9

    @cached_property
    def calls(self) -> Calls:
        return Calls(self.run, self.breakdowns)

    @cached_property
    def steppers(self) -> list[Breakdown]:
        """For each rank, the process that has most of its steps."""
        stepping = [(len(part.series.numbers), part) for part in self.breakdowns if part.series]
        longest = {part.rank: part for _, part in sorted(stepping, key=lambda pair: pair[0])}
        return [longest[rank] for rank in sorted(longest)]

    @cached_property
    def grid(self) -> Grid | None:
        split = [
            (part, part.series) for part in self.steppers if part.series and part.split.mask.any()
        ]
        numbered = [own.numbers[part.split.mask] for part, own in split]
        if not split or not len(numbers := reduce(np.intersect1d, numbered)):
            return None
        phases, stalls = [], []
        for (part, own), held in zip(split, numbered, strict=True):
            rows = np.intersect1d(held, numbers, return_indices=True)[1]
            phases.append(part.split.phases[rows])
            stalls.append(
                np.sum([self.stalls.of(c, own) for c in CAUSES], axis=0)[part.split.mask][rows]
            )
        return Grid([part for part, _ in split], numbers, np.array(phases), np.array(stalls))

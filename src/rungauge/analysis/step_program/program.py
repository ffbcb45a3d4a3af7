"""Times here are positions: the seconds that a rank has computed since its step began."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rungauge.analysis.breakdown import Floats
from rungauge.run.records import Phase
from rungauge.run.tables import Column


class Call(NamedTuple):
    """A rank's part in one collective, or in one send."""

    kind: str
    group: tuple[int, ...] | None  # None is every rank. A send's is its source and its target.
    turn: int  # With the kind and the group, this finds the same call on the other ranks.
    size: float  # The whole buffer.
    launch: float
    join: float  # Where the rank cannot go on without it.
    gradients: bool = False
    alone_s: float | None = None  # How long its transfer would have taken with no other beside it.

    @property
    def key(self) -> tuple[str, tuple[int, ...] | None, int]:
        return self.kind, self.group, self.turn


class Gradients(NamedTuple):
    """In the order in which they are ready. Those that are `divisible` grow steadily."""

    ready: Floats
    sizes: Floats
    divisible: bool


@dataclass
class Step:
    """Of one rank. Each phase lasts from the end of the one before."""

    ends: Floats
    phases: Column
    calls: list[Call] = field(default_factory=list)
    gradients: Gradients | None = None  # Where the job did not exchange them.
    began_s: float = 0.0  # On the run's clock.

    @property
    def compute_s(self) -> float:
        return float(self.ends[-1])

    def span(self, phase: int) -> tuple[float, float] | None:
        """From the first moment of a phase to its last."""
        own = np.flatnonzero(self.phases == phase)
        if not len(own):
            return None
        return float(self.ends[own[0] - 1]) if own[0] else 0.0, float(self.ends[own[-1]])

    @property
    def last_backward(self) -> tuple[float, float] | None:
        """With gradient accumulation, only the last pass leaves gradients ready."""
        if (whole := self.span(Phase.BACKWARD)) is None:
            return None
        forward = self.ends[(self.phases == Phase.FORWARD) & (self.ends < whole[1])]
        return max(whole[0], float(forward.max(initial=0))), whole[1]

    def pieces(self, calls: Sequence[Call]) -> tuple[Floats, Column, Column, Column]:
        """Cuts compute wherever a call is launched or needed. The first and last piece are empty.

        Returns each piece's end and phase, the piece that each call follows, and the piece that
        each call holds up.
        """
        launches = np.array([call.launch for call in calls])
        joins = np.array([call.join for call in calls])
        cuts = np.unique(np.concatenate((np.zeros(1), self.ends, launches, joins)))
        ends = np.append(cuts, cuts[-1])
        phases = self.phases[np.searchsorted(self.ends, ends).clip(max=len(self.ends) - 1)]
        return ends, phases, np.searchsorted(cuts, launches), np.searchsorted(cuts, joins) + 1


@dataclass
class Program:
    ranks: list[int]  # Those that were recorded.
    world: int
    steps: list[list[Step]]  # For each step, each rank's.
    backend: str | None = None
    nodes: int = 1
    measured_s: float | None = None
    notes: list[str] = field(default_factory=list)

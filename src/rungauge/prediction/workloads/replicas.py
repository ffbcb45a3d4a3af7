"""Stretches the ranks that were recorded over as many as are asked for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rungauge.errors import RungaugeError
from rungauge.prediction.arrays import Ints


class Cohort(NamedTuple):
    """Ranks that compute alike, and so are simulated once."""

    recorded: int  # Its place among the recorded ranks.
    members: Ints
    slowdown: float


class Replicas:
    """The job's ranks are `count` from `first` on. A straggler is the last of them."""

    def __init__(self, recorded: Sequence[int], world: int, count: int, first: int = 0) -> None:
        self.world, self.ranks = world, np.arange(first, first + count)
        self._follows = np.arange(count) % len(recorded)
        if len(recorded) < world:
            known = np.full(world, -1)
            known[list(recorded)] = np.arange(len(recorded))
            own = known[np.arange(count) % world]
            self._follows = np.where(own >= 0, own, self._follows)

    def cohorts(self, speed: float, straggler: float) -> list[Cohort]:
        usual = slice(len(self.ranks) - (straggler != 1))
        found = [
            Cohort(recorded, self.ranks[usual][self._follows[usual] == recorded], 1 / speed)
            for recorded in np.unique(self._follows[usual]).tolist()
        ]
        slow = Cohort(int(self._follows[-1]), self.ranks[-1:], straggler / speed)
        return found + [slow] * (straggler != 1)

    def groups(self, kind: str, members: Sequence[int] | None) -> Ints:
        """A group of all ranks grows, as does one that strides across the job.

        Others, such as tensor-parallel groups and a pipeline's pairs, are repeated.
        """
        if members is None:
            return self.ranks[None]
        if len(self.ranks) % self.world:
            raise RungaugeError(
                f"The job has groups within its {self.world} ranks, so it cannot run on "
                f"{len(self.ranks):,}. Give --ranks a multiple of {self.world}."
            )
        copies: Ints = self.ranks[:: self.world, None] + np.array(members)
        strides = len(members) > 1 and (members[1] - members[0]) * len(members) == self.world
        return copies.reshape(1, -1) if strides and kind != "send" else copies

"""What a job does, whatever the network: compute, transfers, and the order among them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rungauge.errors import RungaugeError
from rungauge.prediction.arrays import Floats, Ints
from rungauge.prediction.cluster import SEND
from rungauge.prediction.engine import MOST_TASKS


class Computing(NamedTuple):
    tasks: Ints
    seconds: Floats
    ranks: Ints
    name: str
    phase: int | None
    shared: bool


class Moving(NamedTuple):
    tasks: Ints
    sizes: Floats
    name: str
    calls: float


class Pattern(NamedTuple):
    """Transfers that differ only in size and time. A send's groups are its pairs."""

    kind: str
    algorithm: str | None
    groups: Ints
    uses: list[Moving]


class Work:
    """Each method returns task ids in the shape of its `seconds` or `size`."""

    def __init__(self, ranks: int) -> None:
        self.ranks = ranks
        self.count = 0
        self.computing: list[Computing] = []
        self.pauses: list[tuple[int, float]] = []
        self.patterns: dict[object, Pattern] = {}
        self.edges: list[tuple[Ints, Ints]] = []

    def mark(self, shape: int | tuple[int, ...] = ()) -> Ints:
        """Tasks that take no time."""
        first, self.count = self.count, self.count + int(np.prod(shape))
        if self.count > MOST_TASKS:
            raise RungaugeError(
                f"The job has over {MOST_TASKS:,} tasks, which is the limit. Use fewer ranks, "
                "fewer steps or larger buckets."
            )
        return np.arange(first, self.count).reshape(shape)

    def pause(self, seconds: float) -> int:
        """A delay that is nobody's compute."""
        self.pauses.append((task := int(self.mark()), seconds))
        return task

    def compute(
        self,
        seconds: ArrayLike,
        rank: ArrayLike,
        name: str,
        phase: int | None = None,
        shared: bool = False,
    ) -> Ints:
        """Delays. Those that are `shared` divide their rank's device while they run together."""
        seconds, ranks = np.broadcast_arrays(np.asarray(seconds, np.float64), np.asarray(rank))
        tasks = self.mark(seconds.shape)
        columns = (tasks.ravel(), seconds.ravel(), ranks.ravel())
        self.computing.append(Computing(*columns, name, phase, shared))
        return tasks

    def collective(
        self,
        kind: str,
        groups: ArrayLike,
        size: ArrayLike,
        name: str | None = None,
        algorithm: str | None = None,
        calls: float = 1,
    ) -> Ints:
        """A task is `calls` collectives in a row, in all the groups in lock step.

        `size` is the whole buffer: what an all-gather gives, and what a reduce-scatter takes.
        """
        members = np.atleast_2d(np.asarray(groups, np.int64))
        sizes = np.asarray(size, np.float64)
        key = (kind, algorithm, members.shape, members.tobytes())
        tasks = self.mark(sizes.shape)
        pattern = self.patterns.setdefault(key, Pattern(kind, algorithm, members, []))
        pattern.uses.append(Moving(tasks.ravel(), sizes.ravel(), name or kind, calls))
        return tasks

    def send(
        self,
        sources: ArrayLike,
        targets: ArrayLike,
        size: ArrayLike,
        name: str = SEND,
        calls: float = 1,
    ) -> Ints:
        """A task sends `size` from every source to its target, in lock step."""
        pairs = np.stack([ends.ravel() for ends in np.broadcast_arrays(sources, targets)], axis=1)
        return self.collective(SEND, pairs, size, name, calls=calls)

    def after(self, later: ArrayLike, earlier: ArrayLike) -> None:
        """Negative ids are ignored."""
        following, leading = np.broadcast_arrays(later, earlier)
        self.edges.append((following.ravel(), leading.ravel()))

    def chain(self, tasks: Ints) -> None:
        self.after(tasks[..., 1:], tasks[..., :-1])

"""Times a step's transfers on the cluster's network."""

import numpy as np

from rungauge.prediction.arrays import Ints
from rungauge.prediction.cluster import Cluster
from rungauge.prediction.networks import OPTICAL
from rungauge.prediction.planning.layouts import groups
from rungauge.prediction.planning.transfers import Pattern
from rungauge.prediction.simulation import Outcome, Setting, simulate
from rungauge.prediction.work import Work
from rungauge.run.planned import Layout

# In the published runs an all-reduce over a few nodes takes a ring's time, never a tree's.
_RING_RANKS = 64


def _members(layout: Layout, group: str) -> Ints:
    """A row for each group, or for each pair that sends."""
    if group not in ("next", "previous", "ends"):
        return groups(layout, group)
    stages = groups(layout, "pipeline")
    if group == "ends":
        return stages[:, [0, -1]]
    pairs = np.stack([stages, np.roll(stages, -1, axis=1)], axis=2)
    # Only an interleaved pipeline goes on from its last stage to its first.
    pairs = (pairs if layout.interleave > 1 else pairs[:, :-1]).reshape(-1, 2)
    return pairs if group == "next" else pairs[:, ::-1]


class Network:
    """Each pattern runs in all its groups at once, so the groups contend for links."""

    def __init__(self, cluster: Cluster, setting: Setting) -> None:
        self.cluster, self.setting = cluster, setting
        self._known: dict[object, float] = {}

    def rehearse(
        self, layout: Layout, step: dict[Pattern, float]
    ) -> tuple[Outcome, dict[Pattern, float]]:
        """Simulates the patterns in turn, each as often as it occurs, and times one call."""
        work, tasks = Work(layout.ranks), {}
        for pattern, calls in step.items():
            members = _members(layout, pattern.group)
            name = f"{pattern.group} {pattern.operation}"
            ring = pattern.operation == "all-reduce" and members.shape[1] <= _RING_RANKS
            ring &= not self.setting.algorithm
            tasks[pattern] = work.collective(
                pattern.operation, members, pattern.size, name, "ring" if ring else None, calls
            )
        work.chain(np.array(list(tasks.values()), np.int64))
        outcome = simulate(work, self.cluster, self.setting)
        took = outcome.finish_s - outcome.start_s[: work.count]
        return outcome, {key: float(took[task]) / step[key] for key, task in tasks.items()}

    def seconds(self, layout: Layout, step: dict[Pattern, float]) -> dict[Pattern, float]:
        if self.cluster.network.topology in OPTICAL:  # Its circuits depend on the whole step.
            return self.rehearse(layout, step)[1]
        shape = (layout.data, layout.tensor, layout.pipeline, layout.expert, layout.interleave > 1)
        keys = {
            pattern: (
                pattern,
                (layout.ranks, layout.tensor) if pattern.group == "tensor" else shape,
            )
            for pattern in step
        }
        if new := {pattern: 1.0 for pattern, key in keys.items() if key not in self._known}:
            self._known |= {keys[p]: each for p, each in self.rehearse(layout, new)[1].items()}
        return {pattern: self._known[key] for pattern, key in keys.items()}

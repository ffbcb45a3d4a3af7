"""Chooses a collective's algorithm as NCCL does: from the links' rates, blind to the topology."""

import functools
from typing import NamedTuple

import numpy as np

from rungauge.prediction import collectives
from rungauge.prediction.arrays import Floats, Ints, sum_by
from rungauge.prediction.cluster import SEND, Cluster
from rungauge.prediction.collectives import Groups, Stage

_REMEMBERED_MESSAGES = 1 << 13
# The share of its rate that NCCL's cost model expects of a tree all-reduce, by log₂ of the size.
_TREE_SHARES = {12: 0.9, 17: 0.5, 20: 0.5, 23: 0.8, 24: 0.7, 25: 0.7, 27: 0.9, 28: 0.9, 29: 1.0}
_TREE_PEAK = 0.92


class Cost(NamedTuple):
    """Of one stage, alone on a non-blocking network."""

    inside_rounds: float
    between_rounds: float
    inside_load: float  # The shares of the size on the busiest link of a node, and the busiest NIC.
    between_load: float


class Plan(NamedTuple):
    algorithm: str
    stages: list[Stage]
    costs: list[Cost]

    def effort(self, kind: str, size: Floats, cluster: Cluster) -> Floats:
        """The size that would take as long at the calibrated rates. A tree's pipeline does not
        fill at middling sizes, which logs of other algorithms and sizes cannot show."""
        if (self.algorithm, kind) != ("tree", "all-reduce") or not cluster.tuning.between:
            return size
        shares = np.interp(np.log2(size + 1), list(_TREE_SHARES), list(_TREE_SHARES.values()))
        return np.asarray(size / shares / _TREE_PEAK)

    def seconds(self, kind: str, size: Floats, cluster: Cluster) -> Floats:
        inside, between, overhead = cluster.tuning.of(kind)
        inside *= cluster.node.link or np.inf
        between *= cluster.bandwidth / cluster.nics
        waiting = sum(
            cost.inside_rounds * cluster.node.latency
            + cost.between_rounds * cluster.network.latency
            for cost in self.costs
        )
        per_byte = sum(max(c.inside_load / inside, c.between_load / between) for c in self.costs)
        return overhead + waiting + per_byte * self.effort(kind, size, cluster)


def _cost(stage: Stage, accelerators: int, nics: int) -> Cost:
    far = stage.sources // accelerators != stage.targets // accelerators

    def busiest(chosen: np.ndarray, ports: int) -> float:
        loads = (
            sum_by(ends[chosen] * ports // accelerators, stage.shares[chosen])[1].max(initial=0)
            for ends in (stage.sources, stage.targets)
        )
        return float(max(loads))

    remote = stage.shares[far].sum() / stage.shares.sum() if stage.in_turn else float(far.any())
    rounds = (stage.rounds * (1 - remote) + stage.local_rounds, stage.rounds * remote)
    return Cost(*rounds, busiest(~far, accelerators), busiest(far, nics))


def _plans(
    kind: str,
    algorithm: str | None,
    packed: bytes,
    width: int,
    accelerators: int,
    nics: int,
    rack: int,
) -> list[Plan]:
    devices = np.frombuffer(packed, np.int64).reshape(-1, width)
    if kind == SEND:
        sources, targets = devices[devices[:, 0] != devices[:, 1]].T
        options = {SEND: [Stage(sources, targets, np.ones(len(sources)), 1)]}
    elif algorithm == "hierarchical":
        groups = Groups(devices, accelerators if accelerators > 1 else rack, True)
        options = {algorithm: collectives.hierarchical(kind, groups)}
    else:
        groups = Groups(devices, accelerators, nics > 1)
        names = [algorithm or ("direct" if kind == "all-to-all" else "ring")]
        names += ["tree"] * (
            not algorithm and kind == "all-reduce" and int(groups.islands.max()) > 1
        )
        options = {name: collectives.ALGORITHMS[name](kind, groups) for name in names}
    kept = {name: [s for s in stages if len(s.shares)] for name, stages in options.items()}
    return [
        Plan(name, stages, [_cost(stage, accelerators, nics) for stage in stages])
        for name, stages in kept.items()
    ]


_remembered = functools.lru_cache(4096)(_plans)


def plans(kind: str, algorithm: str | None, devices: Ints, cluster: Cluster) -> list[Plan]:
    """The candidates for groups of devices, or for a send's pairs."""
    dense = kind == "all-to-all" or algorithm == "direct"
    make = (
        _remembered if devices.size * devices.shape[1] ** dense <= _REMEMBERED_MESSAGES else _plans
    )
    shape = (cluster.node.accelerators, cluster.nics, cluster.rack_nodes)
    return make(kind, algorithm, devices.tobytes(), devices.shape[1], *shape)


def fastest(candidates: list[Plan], kind: str, sizes: Floats, cluster: Cluster) -> Ints:
    """For each size, the place of the best candidate. The first wins a tie."""
    if len(candidates) == 1:
        return np.zeros(len(sizes), np.int64)
    times = [
        plan.seconds(kind, sizes, cluster) * (1 + 1e-9 * at) for at, plan in enumerate(candidates)
    ]
    return np.asarray(np.argmin(times, axis=0))


def of_gloo(kind: str) -> str:
    return "tree" if kind == "broadcast" else "ring"

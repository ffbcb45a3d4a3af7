"""Runs work on a cluster: places it, routes it, and hands it to the engine."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rungauge.prediction import choice, engine, placement, traffic
from rungauge.prediction.arrays import Floats, Ints, totals
from rungauge.prediction.cluster import SEND, Cluster
from rungauge.prediction.collectives import Stage
from rungauge.prediction.networks import OPTICAL, Interconnect
from rungauge.prediction.networks.optical import reconfiguration_s
from rungauge.prediction.work import Pattern, Work
from rungauge.run.predictions import Circuit, LinkUse


class Setting(NamedTuple):
    placement: str = "packed"
    algorithm: str | None = None
    failures: tuple[str, ...] = ()


@dataclass
class Outcome:
    work: Work
    start_s: Floats
    finish_s: Floats
    network: Interconnect
    carried: Floats  # The bytes on each link.
    algorithms: list[str]

    @property
    def end_s(self) -> float:
        return float(self.finish_s.max(initial=0))

    @property
    def compute_s(self) -> float:
        """Of the busiest rank."""
        parts = self.work.computing
        if not parts:
            return 0.0
        ranks = np.concatenate([part.ranks for part in parts])
        return float(totals(ranks, np.concatenate([part.seconds for part in parts]), 1).max())

    @property
    def circuits(self) -> list[Circuit]:
        return self.network.fabric.circuits()

    def links(self, span_s: float, steps: float = 1) -> list[LinkUse]:
        """Busiest first, for work that is `steps` steps of `span_s` each."""
        wiring, found = self.network.wiring, []
        used = np.flatnonzero(self.carried)
        for number, kind in enumerate(wiring.kinds):
            if len(own := used[wiring.links.kind[used] == number]):
                carried, capacity = self.carried[own] / steps, wiring.links.capacity[own]
                shares = carried / capacity / span_s
                at = int((shares >= shares.max() * (1 - 1e-9)).argmax())
                figures = (capacity[at], carried[at], shares[at], shares.mean())
                found.append(
                    LinkUse(kind, len(own), wiring.link_name(own[at]), *map(float, figures))
                )
        return sorted(found, key=lambda use: -round(use.peak_share, 9))


class _Transfers:
    """The engine's tasks for every stage of every transfer.

    A transfer's own task is its last stage. Earlier stages are new tasks, after the work's own.
    """

    def __init__(self, work: Work, cluster: Cluster, setting: Setting) -> None:
        self.count = work.count
        self.stages: list[Stage] = []
        self.kinds: list[str] = []
        self.opening: list[bool] = []
        self.uses: list[tuple[Ints, Floats, Floats]] = []  # Each stage's tasks, efforts and calls.
        self.moved: list[float] = []
        self.edges: list[tuple[Ints, Ints]] = []
        self.entry = np.arange(work.count)
        self.algorithms: set[str] = set()
        devices = placement.place(work.ranks, cluster, setting.placement)
        for pattern in work.patterns.values():
            if pattern.groups.shape[1] > 1:
                self._add(pattern, devices[pattern.groups], cluster, setting)

    def _add(self, pattern: Pattern, devices: Ints, cluster: Cluster, setting: Setting) -> None:
        kind, uses = pattern.kind, pattern.uses
        tasks, sizes = (
            np.concatenate([u.tasks for u in uses]),
            np.concatenate([u.sizes for u in uses]),
        )
        calls = np.repeat([float(u.calls) for u in uses], [len(u.tasks) for u in uses])
        plans = choice.plans(kind, pattern.algorithm or setting.algorithm, devices, cluster)
        chosen = choice.fastest(plans, kind, sizes, cluster)
        for number, plan in enumerate(plans):
            if len(rows := np.flatnonzero(chosen == number)) and plan.stages:
                self.algorithms |= set() if kind == SEND else {f"{plan.algorithm} {kind}"}
                extra = self.count + np.arange((len(plan.stages) - 1) * len(rows))
                self.count += len(extra)
                ids = np.append(extra, tasks[rows]).reshape(-1, len(rows))
                self.entry[tasks[rows]] = ids[0]
                self.edges.append((ids[1:].ravel(), ids[:-1].ravel()))
                self.stages += plan.stages
                self.kinds += [kind] * len(ids)
                self.opening += [at == 0 for at in range(len(ids))]
                efforts = plan.effort(kind, sizes[rows], cluster) * calls[rows]
                self.uses += [(own, efforts, calls[rows]) for own in ids]
                self.moved += [float((sizes[rows] * calls[rows]).sum())] * len(ids)


_electrical = functools.lru_cache(2)(Interconnect)


def simulate(work: Work, cluster: Cluster, setting: Setting | None = None) -> Outcome:
    setting = setting or Setting()
    transfers = _Transfers(work, cluster, setting)
    stages, count = transfers.stages, transfers.count
    moved = np.array(transfers.moved)
    if cluster.network.topology in OPTICAL:
        network = Interconnect(
            cluster, setting.failures, traffic.rack_demand(stages, moved, cluster)
        )
    else:
        network = _electrical(cluster, setting.failures)
    loads, capacity = traffic.Loads(stages, network), network.wiring.links.capacity

    # A route's rate is that of its largest message, so links are shared fairly among connections.
    largest = np.array([stage.shares.max() for stage in stages])
    tuned = {kind: cluster.tuning.of(kind) for kind in set(transfers.kinds)}
    tuning = np.array([tuned[kind] for kind in transfers.kinds]).reshape(-1, 3)
    reached = tuning[loads.stage, (loads.link >= network.inside).astype(np.int64)]
    waiting = loads.latency + tuning[:, 2] * transfers.opening
    delay, size, route = np.zeros(count), np.zeros(count), np.zeros(count, np.int64)
    for number, (tasks, sizes, calls) in enumerate(transfers.uses):
        delay[tasks], size[tasks], route[tasks] = (
            calls * waiting[number],
            sizes * largest[number],
            number,
        )
    for task, seconds in work.pauses:
        delay[task] = seconds
    for part in work.computing:
        if part.shared:
            size[part.tasks], route[part.tasks] = part.seconds, len(stages) + part.ranks
        else:
            delay[part.tasks] = part.seconds
    # A device that tasks share is a link that carries one second of work a second.
    devices = np.arange(work.ranks * any(part.shared for part in work.computing))
    routes = traffic.distinct_links(
        np.append(loads.stage, len(stages) + devices),
        np.append(loads.link, len(capacity) + devices),
        np.append(loads.share / largest[loads.stage] / reached, np.ones(len(devices))),
        np.append(capacity, np.ones(len(devices))),
        len(stages) + len(devices),
    )
    later, earlier = _order(work, transfers)
    earliest = _first_light(transfers, loads, network)
    try:
        times = engine.run(engine.connect(earliest, delay, size, route, later, earlier), routes)
    except engine.Cycle as cycle:
        raise engine.Cycle([task for task in cycle.tasks if task < work.count]) from None
    carried = totals(loads.link, loads.share * moved[loads.stage], len(capacity))
    start_s, finish_s = times.start[transfers.entry], times.finish[: work.count]
    return Outcome(work, start_s, finish_s, network, carried, sorted(transfers.algorithms))


def _order(work: Work, transfers: _Transfers) -> tuple[Ints, Ints]:
    none = [(np.zeros(0, np.int64),) * 2]
    later, earlier = map(np.concatenate, zip(*none, *work.edges, strict=True))
    real = (later >= 0) & (earlier >= 0)
    edges = [(transfers.entry[later[real]], earlier[real]), *transfers.edges]
    later, earlier = map(np.concatenate, zip(*edges, strict=True))
    return later, earlier


def _first_light(transfers: _Transfers, loads: traffic.Loads, network: Interconnect) -> Floats:
    """When each task may start: circuits that are set up for each step are dark as it begins."""
    earliest, wiring = np.zeros(transfers.count), network.wiring
    dark_s = reconfiguration_s(network.cluster)
    if (
        dark_s
        and network.cluster.network.reconfigure == "step"
        and "optical circuit" in wiring.kinds
    ):
        optical = wiring.links.kind[loads.link] == wiring.kinds.index("optical circuit")
        for stage in np.unique(loads.stage[optical]):
            earliest[transfers.uses[stage][0]] = dark_s
    return earliest

"""Tori, and grids whose every dimension is a ring, a switch or a full mesh."""

import math

import numpy as np

from rungauge.prediction.arrays import Ints, expand
from rungauge.prediction.cluster import Axis, Cluster
from rungauge.prediction.networks.wiring import (
    NODE_LINK,
    Fabric,
    Hops,
    Wiring,
    add_endpoints,
    join,
    whole,
)

SHAPES = ("ring", "switch", "mesh")


def near_equal_factors(count: int, factors: int) -> tuple[int, ...]:
    if factors == 1:
        return (count,)
    root = round(math.pow(count, 1 / factors))
    last = next(size for size in range(root, 0, -1) if count % size == 0)
    return (*near_equal_factors(count // last, factors - 1), last)


class _Dimension:
    def __init__(self, wiring: Wiring, index: int, axis: Axis, routers: Ints, stride: int) -> None:
        self.axis, self.stride = axis, stride
        kind, every = f"dimension {index}", np.arange(len(routers))
        if axis.shape == "switch":
            line = every // (stride * axis.size) * stride + every % stride
            switches = wiring.add(len(routers) // axis.size, f"switch{index}.{{}}")[line]
            pair = wiring.duplex(kind, routers, switches, axis.bandwidth, axis.latency)
            self._links = np.stack(pair, axis=1)
        else:
            steps = np.array([1, -1]) if axis.shape == "ring" else np.arange(1, axis.size)
            heads = routers[self.moved(every[:, None], steps)]
            self._links = wiring.link(kind, routers[:, None], heads, axis.bandwidth, axis.latency)

    def place(self, routers: Ints) -> Ints:
        return routers // self.stride % self.axis.size

    def moved(self, routers: Ints, steps: Ints) -> Ints:
        place = self.place(routers)
        return routers + ((place + steps) % self.axis.size - place) * self.stride

    def cross(self, routers: Ints, steps: Ints) -> Hops:
        rows, size = np.arange(len(routers)), self.axis.size
        if self.axis.shape == "switch":
            return whole(rows, self._links[routers, 0], self._links[self.moved(routers, steps), 1])
        if self.axis.shape == "mesh":
            return whole(rows, self._links[routers, steps - 1])
        # Half-way round, neighbours go opposite ways.
        back = (2 * steps + self.place(routers) % 2 > size).astype(np.int64)
        row, hop = expand(np.where(back, size - steps, steps))
        return whole(
            row, self._links[self.moved(routers[row], hop - 2 * hop * back[row]), back[row]]
        )


class Grid(Fabric):
    """Messages cross the dimensions in order, each by its shortest way."""

    def __init__(self, wiring: Wiring, cluster: Cluster) -> None:
        network, rails = cluster.network, cluster.rails
        rate, hop = network.port_bandwidth or cluster.bandwidth, cluster.hop_latency
        sizes = network.dimensions or near_equal_factors(cluster.nodes, 3)
        rings = tuple(Axis("ring", size, rate, hop) for size in sizes)
        axes = rings if network.topology == "torus" else network.axes
        self.endpoints = wiring.add(
            cluster.nodes * rails, lambda at: f"{wiring.name(routers[at])}.host"
        )
        routers = add_endpoints(wiring, cluster, cluster.nodes)
        latency = max(network.latency - hop, 0) / 2  # Neighbours are one latency apart.
        self._up, self._down = wiring.duplex(
            NODE_LINK, self.endpoints, routers, cluster.bandwidth / rails, latency
        )
        self._dimensions = [
            _Dimension(wiring, at, axis, routers, rails * math.prod(a.size for a in axes[:at]))
            for at, axis in enumerate(axes)
            if axis.size > 1
        ]
        shape = " × ".join(f"{axis.size}{f' ({axis.shape})' * (axes != rings)}" for axis in axes)
        self.description = f"a {network.topology} of {shape}, routed one dimension after another"

    def route(self, sources: Ints, targets: Ints, hashes: Ints) -> Hops:
        parts = [whole(np.arange(len(sources)), self._up[sources], self._down[targets])]
        for dimension in self._dimensions:
            steps = (dimension.place(targets) - dimension.place(sources)) % dimension.axis.size
            rows = np.flatnonzero(steps)
            parts.append(dimension.cross(sources[rows], steps[rows]).of_rows(rows))
            sources = dimension.moved(sources, steps)
        return join(parts)

"""Groups of fully meshed routers, with a global link between every two groups."""

import numpy as np

from rungauge.prediction.arrays import Ints
from rungauge.prediction.cluster import Cluster
from rungauge.prediction.networks.wiring import (
    Fabric,
    Hops,
    Wiring,
    add_endpoints,
    attach,
    join,
    whole,
)
from rungauge.units import counted


def group_size(cluster: Cluster) -> int:
    return min(cluster.network.group_racks or 2 * cluster.rack_nodes, cluster.racks)


class Dragonfly(Fabric):
    """Routing is minimal: at most a local hop, a global hop and another local hop."""

    def __init__(self, wiring: Wiring, cluster: Cluster) -> None:
        self._size = size = group_size(cluster)
        self._groups = groups = -(-cluster.racks // size)
        self._router = np.arange(cluster.nodes) // cluster.rack_nodes
        self.endpoints = add_endpoints(wiring, cluster, cluster.nodes)
        routers = wiring.add(groups * size, "router{}")
        self._up, self._down = attach(wiring, cluster, self.endpoints, routers[self._router])

        every, hop = np.arange(len(routers))[:, None], cluster.hop_latency
        peers = every // size * size + (every + np.arange(1, size)) % size
        rate = cluster.network.port_bandwidth or cluster.bandwidth
        self._local = wiring.link("within a group", routers[every], routers[peers], rate, hop)

        here = np.arange(groups)[:, None]
        there = (here + np.arange(1, groups)) % groups
        ends = routers[self._gateway(here, there)], routers[self._gateway(there, here)]
        trunk = size * cluster.rack_bandwidth / max(groups - 1, 1)
        self._global = wiring.link("between groups", *ends, trunk, hop, max(1, round(trunk / rate)))
        self.description = (
            f"a dragonfly of {counted(groups, 'group')} of {counted(size, 'router')}, "
            f"{counted(cluster.rack_nodes, 'node')} to a router, with minimal routing"
        )

    def _gateway(self, here: Ints, there: Ints) -> Ints:
        return np.asarray(here * self._size + (there - here - 1) % self._groups % self._size)

    def _within(self, rows: Ints, tails: Ints, heads: Ints) -> Hops:
        moves = tails != heads
        return whole(
            rows[moves], self._local[tails[moves], (heads - tails)[moves] % self._size - 1]
        )

    def route(self, sources: Ints, targets: Ints, hashes: Ints) -> Hops:
        rows = np.arange(len(sources))
        at, last = self._router[sources], self._router[targets]
        far = np.flatnonzero(at // self._size != last // self._size)
        here, there = at[far] // self._size, last[far] // self._size
        parts = [
            whole(rows, self._up[sources], self._down[targets]),
            self._within(far, at[far], self._gateway(here, there)),
            whole(far, self._global[here, (there - here) % self._groups - 1]),
        ]
        at[far] = self._gateway(there, here)
        return join([*parts, self._within(rows, at, last)])

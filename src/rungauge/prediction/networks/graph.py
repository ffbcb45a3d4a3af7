"""Shortest paths: for networks given link by link, and for detours round failed links."""

from functools import cached_property

import numpy as np

from rungauge.errors import RungaugeError
from rungauge.prediction.arrays import Ints, expand, offsets, scramble, sum_by
from rungauge.prediction.cluster import Cluster
from rungauge.prediction.networks.wiring import (
    NODE_LINK,
    Fabric,
    Hops,
    Wiring,
    join,
    look_up,
    whole,
)
from rungauge.units import counted

_DISTANCES = 4_000_000  # That are held at a time.


class Paths:
    """Paths of the fewest hops. A message splits evenly at each fork, or follows its hash."""

    def __init__(self, wiring: Wiring, hashed: bool) -> None:
        from scipy.sparse import csr_array

        self._wiring, self._hashed, links = wiring, hashed, wiring.links
        alive, count = np.flatnonzero(links.capacity > 0), wiring.vertices
        tails, heads = links.tail[alive], links.head[alive]
        # A vertex with one link in and one back, such as a node on its switch, forwards nothing.
        self._out, self._in = np.zeros((2, count), np.int64)
        self._out[tails], self._in[heads] = alive, alive
        self._stub = (np.bincount(tails, None, count) == 1) & (np.bincount(heads, None, count) == 1)
        anchor = links.head[self._out]
        self._stub &= (anchor == links.tail[self._in]) & ~self._stub[anchor]
        self._core = np.flatnonzero(~self._stub)
        self._place = np.searchsorted(self._core, np.where(self._stub, anchor, np.arange(count)))
        inner = alive[~self._stub[tails] & ~self._stub[heads]]
        self._links = inner[np.argsort(links.tail[inner], kind="stable")]
        tails, self._heads = (self._place[ends[self._links]] for ends in (links.tail, links.head))
        self._first = offsets(np.bincount(tails, minlength=len(self._core)))
        edges = (self._heads.astype(np.int32), tails.astype(np.int32))
        self._reversed = csr_array((np.ones(len(tails)), edges), (len(self._core),) * 2)

    def route(self, sources: Ints, targets: Ints, hashes: Ints) -> Hops:
        """Between vertices."""
        leaving, entering = (np.flatnonzero(self._stub[ends]) for ends in (sources, targets))
        parts = [
            whole(leaving, self._out[sources[leaving]]),
            whole(entering, self._in[targets[entering]]),
        ]
        pairs = self._place[sources] * len(self._core) + self._place[targets]
        if self._hashed:
            return join([*parts, self._cross(pairs, hashes, sources, targets)])
        distinct, one, which = np.unique(pairs, return_index=True, return_inverse=True)
        found = self._cross(distinct, hashes[one], sources[one], targets[one])
        return join([*parts, look_up(found.take(np.argsort(found.row)), which)])

    def _cross(self, pairs: Ints, hashes: Ints, sources: Ints, targets: Ints) -> Hops:
        from scipy.sparse.csgraph import dijkstra

        starts, ends = np.divmod(pairs, len(self._core))
        goals, goal = np.unique(ends, return_inverse=True)
        parts, batch = [], max(1, _DISTANCES // len(self._core))
        for first in range(0, len(goals), batch):
            distance = dijkstra(self._reversed, indices=goals[first:][:batch], unweighted=True)
            rows = np.flatnonzero((goal >= first) & (goal < first + batch))
            for row in rows[np.isinf(distance[goal[rows] - first, starts[rows]])][:1]:
                raise RungaugeError(
                    f"The network is disconnected: no path leads from "
                    f"{self._wiring.name(sources[row])} to {self._wiring.name(targets[row])}. "
                    "Add a link that joins them, or fail fewer links."
                )
            hops = self._walk(starts[rows], distance, goal[rows] - first, hashes[rows])
            parts.append(hops.of_rows(rows))
        return join(parts)

    def _walk(self, at: Ints, distance: np.ndarray, goal: Ints, hashes: Ints) -> Hops:
        rows, shares, parts = np.arange(len(at)), np.ones(len(at)), []
        while len(at):
            which, place = expand(self._first[at + 1] - self._first[at])
            edge, goals = self._first[at[which]] + place, goal[rows[which]]
            nearer = distance[goals, self._heads[edge]] < distance[goals, at[which]]
            which, edge = which[nearer], edge[nearer]
            forks = np.bincount(which, minlength=len(at))
            if self._hashed:
                picked = offsets(forks)[which] + scramble(hashes[rows] + at)[which] % forks[which]
                kept = picked == np.arange(len(which))
                which, edge, forks = which[kept], edge[kept], np.ones_like(forks)
            parts.append(Hops(rows[which], self._links[edge], shares[which] / forks[which]))
            keys, shares = sum_by(
                rows[which] * len(self._core) + self._heads[edge], parts[-1].share
            )
            rows, at = np.divmod(keys, len(self._core))
        return join(parts)


def host_names(cluster: Cluster) -> tuple[str, ...]:
    return cluster.network.hosts or tuple(f"node{node}" for node in range(cluster.nodes))


class AnyGraph(Fabric):
    def __init__(self, wiring: Wiring, cluster: Cluster) -> None:
        network, hosts = cluster.network, host_names(cluster)
        names = list(dict.fromkeys((*hosts, *(n for link in network.links for n in link.between))))
        vertices = wiring.add(len(names), names.__getitem__)
        index = {name: at for at, name in enumerate(names)}
        self.endpoints = vertices[: len(hosts)]
        ends = np.array([[index[n] for n in link.between] for link in network.links]).reshape(-1, 2)
        at_hosts = (ends < len(hosts)).sum(axis=1)
        usual = np.where(at_hosts, at_hosts * network.latency / 2, cluster.hop_latency)
        stated = np.array([link.latency for link in network.links], np.float64)
        latency = np.where(np.isnan(stated), usual, stated)
        rates = np.array([link.bandwidth or cluster.bandwidth for link in network.links])
        for kind, chosen in ((NODE_LINK, at_hosts > 0), ("between switches", at_hosts == 0)):
            lower, upper = vertices[ends[chosen].T]
            wiring.duplex(kind, lower, upper, rates[chosen], latency[chosen])
        self._wiring, self._hashed = wiring, network.routing == "ecmp"
        self.description = (
            f"a graph of {counted(len(names) - len(hosts), 'switch')} and "
            f"{counted(len(ends), 'link')}, with {network.routing} routing on shortest paths"
        )

    @cached_property
    def _paths(self) -> Paths:
        return Paths(self._wiring, self._hashed)

    def route(self, sources: Ints, targets: Ints, hashes: Ints) -> Hops:
        return self._paths.route(self.endpoints[sources], self.endpoints[targets], hashes)

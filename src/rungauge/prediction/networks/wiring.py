"""The vertices and one-way links that every topology is built from."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rungauge.prediction.arrays import Floats, Ints, expand
from rungauge.prediction.cluster import Cluster
from rungauge.run.predictions import Circuit


class Hops(NamedTuple):
    """Each message, by its row, puts this share of its bytes on this link."""

    row: Ints
    link: Ints
    share: Floats

    def take(self, chosen: np.ndarray) -> "Hops":
        return Hops(self.row[chosen], self.link[chosen], self.share[chosen])

    def of_rows(self, rows: Ints) -> "Hops":
        """For hops that were found for a selection of the messages."""
        return Hops(rows[self.row], self.link, self.share)


def whole(rows: Ints, *links: Ints) -> Hops:
    """These messages cross each of the links with all their bytes."""
    return Hops(np.tile(rows, len(links)), np.concatenate(links), np.ones(len(rows) * len(links)))


def join(parts: list[Hops]) -> Hops:
    nothing = Hops(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
    return Hops(*map(np.concatenate, zip(nothing, *parts, strict=True)))


def look_up(table: Hops, keys: Ints) -> Hops:
    """The hops of each key, from a table whose rows are keys and are in order."""
    first, stop = (np.searchsorted(table.row, keys, side) for side in ("left", "right"))
    row, place = expand(stop - first)
    return table.take(first[row] + place)._replace(row=row)


class Links(NamedTuple):
    kind: Ints
    tail: Ints
    head: Ints
    capacity: Floats
    latency: Floats
    cables: Ints  # That make up the link; one of them can fail.


class Wiring:
    def __init__(self) -> None:
        self.vertices = 0
        self.kinds: list[str] = []
        self._namers: list[tuple[int, Callable[[int], str]]] = []
        self._parts: list[list[np.ndarray]] = []
        self._count = 0

    def add(self, count: int, name: str | Callable[[int], str]) -> Ints:
        """New vertices. A name is a pattern, such as `leaf{}`."""
        self._namers.append((self.vertices, name.format if isinstance(name, str) else name))
        self.vertices += count
        return np.arange(self.vertices - count, self.vertices)

    def name(self, vertex: int) -> str:
        first, namer = next(pair for pair in reversed(self._namers) if pair[0] <= vertex)
        return namer(int(vertex - first))

    def link(
        self,
        kind: str,
        tails: Ints,
        heads: Ints,
        capacity: ArrayLike,
        latency: ArrayLike,
        cables: ArrayLike = 1,
    ) -> Ints:
        """New links, whose ids have the shape of their ends."""
        if kind not in self.kinds:
            self.kinds.append(kind)
        index = self.kinds.index(kind)
        columns = np.broadcast_arrays(index, tails, heads, capacity, latency, cables)
        self._parts.append([column.ravel() for column in columns])
        self._count += columns[0].size
        return np.arange(self._count - columns[0].size, self._count).reshape(columns[0].shape)

    def duplex(
        self,
        kind: str,
        lower: Ints,
        upper: Ints,
        capacity: ArrayLike,
        latency: ArrayLike,
        cables: ArrayLike = 1,
    ) -> tuple[Ints, Ints]:
        """The links up, and the links down."""
        up = self.link(kind, lower, upper, capacity, latency, cables)
        return up, self.link(kind, upper, lower, capacity, latency, cables)

    @cached_property
    def links(self) -> Links:
        """To be read once the wiring is complete."""
        types = (np.int64, np.int64, np.int64, np.float64, np.float64, np.int64)
        columns: list[np.ndarray] = [
            np.concatenate([np.zeros(0, kind), *(part[at] for part in self._parts)], dtype=kind)
            for at, kind in enumerate(types)
        ]
        return Links(*columns)

    def link_name(self, link: int) -> str:
        return f"{self.name(self.links.tail[link])} → {self.name(self.links.head[link])}"


class Fabric:
    """The network between nodes. Its endpoints are nodes, or on rails `node * rails + rail`."""

    endpoints: Ints  # Their vertices.
    description: str

    def route(self, sources: Ints, targets: Ints, hashes: Ints) -> Hops:
        """For messages between different endpoints. Their hashes choose among equal paths."""
        raise NotImplementedError

    def circuits(self) -> list[Circuit]:
        return []


NODE_LINK = "node to network"


def add_endpoints(wiring: Wiring, cluster: Cluster, nodes: int) -> Ints:
    rails = cluster.rails
    if rails == 1:
        return wiring.add(nodes, "node{}")
    return wiring.add(nodes * rails, lambda at: f"node{at // rails}.rail{at % rails}")


def attach(wiring: Wiring, cluster: Cluster, endpoints: Ints, switches: Ints) -> tuple[Ints, Ints]:
    """Links each endpoint to its switch. Each of the two links takes half of the latency."""
    rails = cluster.rails
    rate, latency = cluster.bandwidth / rails, cluster.network.latency / 2
    return wiring.duplex(NODE_LINK, endpoints, switches, rate, latency, cluster.nics // rails)

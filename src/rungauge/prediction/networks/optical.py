"""Networks whose circuits between racks are set up for the job's traffic."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from rungauge.errors import RungaugeError
from rungauge.prediction.arrays import Floats, Ints
from rungauge.prediction.cluster import Cluster
from rungauge.prediction.networks import circuits
from rungauge.prediction.networks.wiring import (
    Fabric,
    Hops,
    Wiring,
    add_endpoints,
    attach,
    join,
    look_up,
    whole,
)
from rungauge.run.predictions import Circuit
from rungauge.units import counted, format_bandwidth

MOST_RACKS = {"hybrid-optical": 512, "hyper-flex-lion": 4096}
MOST_PAIRS = 128 * 127
LARGEST_GROUP = 64
# A MEMS cross-connect's, and a microring switch's.
_RECONFIGURATION_S = {"hybrid-optical": 25e-3, "hyper-flex-lion": 10e-6}


def reconfiguration_s(cluster: Cluster) -> float | None:
    """None where nothing is reconfigured."""
    network = cluster.network
    if network.topology not in _RECONFIGURATION_S or network.reconfigure == "never":
        return None
    stated = network.reconfiguration
    return _RECONFIGURATION_S[network.topology] if stated is None else stated


def hybrid_ports(cluster: Cluster) -> tuple[int, int]:
    """All of a rack's ports, and the optical ones among them."""
    optical = cluster.network.optical_ports
    ports = cluster.network.ports or (2 * optical if optical else 4)
    return ports, ports // 2 if optical is None else optical


def lion_dimensions(cluster: Cluster) -> tuple[int, ...]:
    """By default the fewest whose groups have no more racks than wavelengths."""
    for count in (1, 2, 3):
        side = next(s for s in range(1, cluster.racks + 1) if s**count >= cluster.racks)
        if side <= min(LARGEST_GROUP, (cluster.network.ports or 3 * LARGEST_GROUP) // count):
            break
    last = -(-cluster.racks // side ** (count - 1))
    return cluster.network.dimensions or (side,) * (count - 1) + (last,)


def _aligned(racks: Ints, goals: Ints, stride: int, size: int) -> Ints:
    """The racks that messages reach once they have crossed one dimension."""
    return racks + (goals // stride % size - racks // stride % size) * stride


def _listed(lit: Iterable[tuple[int, int, int]]) -> list[Circuit]:
    channels = defaultdict(list)
    for source, target, channel in lit:
        channels[source, target].append(channel)
    return [Circuit(*pair, channels[pair]) for pair in sorted(channels)]


class _Racks(Fabric):
    def __init__(self, wiring: Wiring, cluster: Cluster, racks: int, ports: int) -> None:
        self._wiring, self._cluster = wiring, cluster
        self._rack = np.arange(cluster.nodes) // cluster.rack_nodes
        self.endpoints = add_endpoints(wiring, cluster, cluster.nodes)
        self._switches = wiring.add(racks, "rack{}")
        self._up, self._down = attach(wiring, cluster, self.endpoints, self._switches[self._rack])
        self._rate = cluster.network.port_bandwidth or cluster.rack_bandwidth / ports
        self._size = (
            f"{counted(cluster.racks, 'rack')} of {counted(cluster.rack_nodes, 'node')}, each with "
            f"{counted(ports, 'port')} of {format_bandwidth(self._rate)}"
        )

    def _light(
        self, racks: Ints, demand: Floats, counts: Ints, core: Ints, core_ports: int
    ) -> Hops:
        """Wires the circuits among these racks, and returns the hops for each pair of racks."""
        (tails, heads), switches = np.nonzero(counts), self._switches[racks]
        lit, links = counts[tails, heads], np.full(counts.shape, -1)
        links[tails, heads] = self._wiring.link(
            *("optical circuit", switches[tails], switches[heads]),
            *(lit * self._rate, self._cluster.hop_latency, lit),
        )
        if not demand.any():
            return join([])
        pair, link, share = circuits.balance(
            demand, counts, core_ports, self._cluster.network.relay
        )
        source, target = racks[np.array(np.divmod(pair, len(racks)))]
        return Hops(source * len(self._switches) + target, np.append(links, core)[link], share)


class Hybrid(_Racks):
    """Racks on a packet core, with optical ports on a cross-connect that joins them in pairs."""

    def __init__(self, wiring: Wiring, cluster: Cluster, demand: Floats) -> None:
        ports, optical = hybrid_ports(cluster)
        super().__init__(wiring, cluster, cluster.racks, ports)
        if (pairs := np.count_nonzero(demand)) > MOST_PAIRS:
            raise RungaugeError(
                f"{pairs:,} pairs of racks exchange data, and circuits are chosen for at most "
                f"{MOST_PAIRS:,}. Use fewer ranks, or more nodes to a rack."
            )
        core = wiring.duplex(
            *("rack to packet core", self._switches, wiring.add(1, "core")),
            *((ports - optical) * self._rate, cluster.hop_latency, ports - optical),
        )
        steered = cluster.network.reconfigure != "never"
        expected = demand if steered else 1 - np.eye(len(demand))
        self._lit = [
            (*ends, port)
            for port, matching in enumerate(circuits.match_ports(expected, optical, ports))
            for one, other in matching
            for ends in ((one, other), (other, one))
        ]
        counts = np.zeros(demand.shape, np.int64)
        for source, target, _ in self._lit:
            counts[source, target] += 1
        racks = np.arange(cluster.racks)
        self._table = self._light(racks, demand, counts, np.concatenate(core), ports - optical)
        self.description = f"a hybrid network of {self._size}, {optical} of them optical"

    def route(self, sources: Ints, targets: Ints, hashes: Ints) -> Hops:
        pairs = self._rack[sources] * len(self._switches) + self._rack[targets]
        ends = whole(np.arange(len(sources)), self._up[sources], self._down[targets])
        return join([ends, look_up(self._table, pairs)])

    def circuits(self) -> list[Circuit]:
        return _listed(self._lit)


class HyperFlexLion(_Racks):
    """Groups of racks round grating routers, whose wavelengths can be steered. No packet core."""

    def __init__(self, wiring: Wiring, cluster: Cluster, demand: Floats) -> None:
        sizes = lion_dimensions(cluster)
        self._dimensions = [(math.prod(sizes[:at]), size) for at, size in enumerate(sizes)]
        stated = cluster.network.ports
        wavelengths = [stated // len(sizes) if stated else size for size in sizes]
        super().__init__(wiring, cluster, math.prod(sizes), sum(wavelengths))
        self._groups: list[tuple[Ints, Ints, int]] = []
        sources, targets = np.nonzero(demand)
        amounts, parts = demand[sources, targets], []
        for (stride, size), count in zip(self._dimensions, wavelengths, strict=True):
            after, racks = _aligned(sources, targets, stride, size), np.arange(len(self._switches))
            wanted = np.zeros((len(racks), size))
            np.add.at(wanted, (sources, after // stride % size), amounts * (sources != after))
            for first in racks[racks // stride % size == 0]:
                members = first + stride * np.arange(size)
                counts = self._assign(wanted[members], count)
                self._groups.append((members, counts, count))
                parts.append(self._light(members, wanted[members], counts, racks[:0], 0))
            sources = after
        table = join(parts)
        self._table = table.take(np.argsort(table.row, kind="stable"))
        shape = f", in groups of {' × '.join(map(str, sizes))}" * (len(sizes) > 1)
        self.description = f"a Hyper-FleX-LION of {self._size}{shape}"

    def _assign(self, demand: Floats, wavelengths: int) -> Ints:
        if self._cluster.network.reconfigure == "never":
            return wavelengths // len(demand) * (1 - np.eye(len(demand), dtype=np.int64))
        return circuits.steer(demand, wavelengths)

    def route(self, sources: Ints, targets: Ints, hashes: Ints) -> Hops:
        parts = [whole(np.arange(len(sources)), self._up[sources], self._down[targets])]
        at, goals = self._rack[sources], self._rack[targets]
        for stride, size in self._dimensions:
            before, at = at, _aligned(at, goals, stride, size)
            parts.append(look_up(self._table, before * len(self._switches) + at))
        return join(parts)

    def circuits(self) -> list[Circuit]:
        return _listed(
            (int(members[source]), int(members[target]), wavelength)
            for members, counts, count in self._groups
            for wavelength, pairs in enumerate(circuits.colour(counts, count))
            for source, target in pairs
        )

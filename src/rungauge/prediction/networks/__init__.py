"""Takes messages from one accelerator to another, through their nodes and the network between."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np

from rungauge import units
from rungauge.errors import RungaugeError
from rungauge.prediction.arrays import Floats, Ints, scramble
from rungauge.prediction.cluster import Cluster
from rungauge.prediction.networks.dragonfly import Dragonfly
from rungauge.prediction.networks.fat_tree import FatTree, Switch
from rungauge.prediction.networks.graph import AnyGraph, Paths
from rungauge.prediction.networks.grid import Grid
from rungauge.prediction.networks.optical import Hybrid, HyperFlexLion
from rungauge.prediction.networks.wiring import Fabric, Hops, Wiring, join, whole

ELECTRICAL: dict[str, Callable[[Wiring, Cluster], Fabric]] = {
    "switch": Switch,
    "fat-tree": FatTree,
    "rail": FatTree,
    "torus": Grid,
    "grid": Grid,
    "dragonfly": Dragonfly,
    "graph": AnyGraph,
}
OPTICAL: dict[str, Callable[[Wiring, Cluster, Floats], Fabric]] = {
    "hybrid-optical": Hybrid,
    "hyper-flex-lion": HyperFlexLion,
}


class Interconnect:
    """`demand` is the bytes from each rack to each other, which only optical networks need."""

    def __init__(
        self, cluster: Cluster, failures: tuple[str, ...] = (), demand: Floats | None = None
    ) -> None:
        self.cluster, self.wiring = cluster, Wiring()
        wiring, node, topology = self.wiring, cluster.node, cluster.network.topology
        each, nics = node.accelerators, cluster.nics
        devices = wiring.add(cluster.devices * (each > 1), self._namer("gpu", each))
        hubs = wiring.add(len(devices) // each, "node{}.switch").repeat(each)
        self._out, self._in = wiring.duplex(
            "inside a node", devices, hubs, node.link or np.inf, node.latency / 2
        )
        self.inside = 2 * len(devices)  # The links before this one are inside nodes.
        self.fabric: Fabric
        if cluster.nodes == 1:
            self.fabric = Switch(wiring, cluster)
        elif demand is None:
            self.fabric = ELECTRICAL[topology](wiring, cluster)
        else:
            self.fabric = OPTICAL[topology](wiring, cluster, demand)
        nodes = self.fabric.endpoints.repeat(nics * (nics > 1 and not cluster.railed))
        cards = wiring.add(len(nodes), self._namer("nic", nics))
        self._from_nic, self._to_nic = wiring.duplex(
            "NIC", cards, nodes, cluster.bandwidth / nics, 0
        )
        for failure in failures:
            self._fail(failure)
        self._broken = not wiring.links.capacity.all()

    @staticmethod
    def _namer(part: str, each: int) -> Callable[[int], str]:
        return lambda at: f"node{at // each}.{part}{at % each}"

    def _fail(self, failure: str) -> None:
        """`A:B` cuts one cable between two vertices, and `A:B=25%` leaves their link a quarter."""
        wiring, links = self.wiring, self.wiring.links
        place, _, left = failure.partition("=")
        ends = [end.strip().lower() for end in re.split("[:→]", place)]
        vertices = {wiring.name(vertex).lower(): vertex for vertex in range(wiring.vertices)}
        one, other = (vertices.get(end, -1) for end in (ends[0], ends[-1]))
        hit = (links.tail == one) & (links.head == other)
        hit |= (links.tail == other) & (links.head == one)
        if not hit.any():
            near = np.flatnonzero(links.tail == one)[:4]
            near = near if len(near) else np.unique(links.kind, return_index=True)[1]
            known = dict.fromkeys(wiring.link_name(link).replace(" → ", ":") for link in near)
            raise RungaugeError(
                f"--fail {failure}: {self.cluster.name} has no such link. "
                f"Name its two ends, as in {' or '.join(known)}."
            )
        if left and units.percentage(left) > 1:
            raise RungaugeError(f"--fail {failure}: a link can keep at most 100%. Give less.")
        links.capacity[hit] *= units.percentage(left) if left else 1 - 1 / links.cables[hit]
        links.cables[hit] = np.maximum(links.cables[hit] - (not left), 1)

    @cached_property
    def _detours(self) -> Paths:
        return Paths(self.wiring, self.cluster.network.routing == "ecmp")

    def route(self, sources: Ints, targets: Ints) -> Hops:
        """Between devices. A message to its own device crosses nothing."""
        cluster, each, nics = self.cluster, self.cluster.node.accelerators, self.cluster.nics
        far = np.flatnonzero(sources // each != targets // each)
        senders, receivers = sources[far], targets[far]
        hashes = scramble(senders * cluster.devices + receivers)
        last_inside = targets.copy()
        last_inside[far] = senders
        if cluster.railed:
            # A message changes to its receiver's rail inside the node that sends it.
            level = senders // each * each + receivers % each
            last_inside[far] = np.where(
                senders * nics // each == level * nics // each, senders, level
            )
            senders = level
        near = np.flatnonzero(sources != last_inside)
        parts = [whole(near, self._out[sources[near]], self._in[last_inside[near]])]
        here, there = senders * nics // each, receivers * nics // each
        if len(self._from_nic):
            parts.append(whole(far, self._from_nic[here], self._to_nic[there]))
            here, there = here // nics, there // nics
        if self._broken:
            self._check_alive(join(parts))
        if len(far):
            parts.append(self._between(here, there, hashes).of_rows(far))
        return join(parts)

    def _check_alive(self, hops: Hops) -> None:
        for link in hops.link[self.wiring.links.capacity[hops.link] == 0][:1]:
            raise RungaugeError(
                f"The network is disconnected: {self.wiring.link_name(link)} has failed, and there "
                "is no other way. Slow the link instead, by adding =50% to its name."
            )

    def _between(self, sources: Ints, targets: Ints, hashes: Ints) -> Hops:
        hops = self.fabric.route(sources, targets, hashes)
        if not self._broken:
            return hops
        cut = np.unique(hops.row[self.wiring.links.capacity[hops.link] == 0])
        ends = self.fabric.endpoints
        detours = self._detours.route(ends[sources[cut]], ends[targets[cut]], hashes[cut])
        return join([hops.take(~np.isin(hops.row, cut)), detours.of_rows(cut)])

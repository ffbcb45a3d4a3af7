"""One switch, fat-trees of two or three levels, and rail-optimised fat-trees."""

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


class Switch(Fabric):
    def __init__(self, wiring: Wiring, cluster: Cluster) -> None:
        self.endpoints = add_endpoints(wiring, cluster, cluster.nodes)
        self._up, self._down = attach(wiring, cluster, self.endpoints, wiring.add(1, "switch"))
        self.description = "one non-blocking switch"

    def route(self, sources: Ints, targets: Ints, hashes: Ints) -> Hops:
        return whole(np.arange(len(sources)), self._up[sources], self._down[targets])


class FatTree(Fabric):
    """Leaves are oversubscribed, and the levels above them are not.

    Adaptive routing spreads traffic evenly over parallel cables, so they are one link here. ECMP
    keeps each connection on the cables that its hash picks.
    """

    def __init__(self, wiring: Wiring, cluster: Cluster) -> None:
        network, hop = cluster.network, cluster.hop_latency
        rails = cluster.rails
        pod_racks = min(network.pod_racks or cluster.racks, cluster.racks)
        pods, pod_leaves = -(-cluster.racks // pod_racks), pod_racks * rails
        uplinks = max(
            1, round(cluster.rack_nodes * cluster.nics / rails / network.oversubscription)
        )
        lanes, core_lanes = (uplinks, pod_leaves) if network.routing == "ecmp" else (1, 1)

        self.endpoints = add_endpoints(wiring, cluster, cluster.nodes)
        node, rail = np.divmod(np.arange(len(self.endpoints)), rails)
        self._leaf = node // cluster.rack_nodes * rails + rail
        leaves = wiring.add(cluster.racks * rails, "leaf{}")
        self._up, self._down = attach(wiring, cluster, self.endpoints, leaves[self._leaf])

        self._pod = np.arange(len(leaves)) // pod_leaves
        spines = wiring.add(pods * lanes, "spine{}").reshape(pods, lanes)
        rate = cluster.rack_bandwidth / rails / lanes
        self._to_spine, self._from_spine = wiring.duplex(
            "leaf to spine", leaves[:, None], spines[self._pod], rate, hop, uplinks // lanes
        )
        cores = wiring.add(lanes * core_lanes, "core{}").reshape(lanes, core_lanes)
        rate, cables = rate * pod_leaves / core_lanes, uplinks // lanes * pod_leaves // core_lanes
        self._to_core, self._from_core = wiring.duplex(
            "spine to core", spines[: pods * (pods > 1), :, None], cores, rate, hop, cables
        )
        self.description = (
            f"a fat-tree of {2 + (pods > 1)} levels{f' and {rails} rails' * (rails > 1)}, "
            f"{counted(cluster.rack_nodes, 'node')} to a leaf, "
            f"oversubscribed {network.oversubscription:g}:1, with {network.routing} routing"
        )

    def route(self, sources: Ints, targets: Ints, hashes: Ints) -> Hops:
        parts = [whole(np.arange(len(sources)), self._up[sources], self._down[targets])]
        rows = np.flatnonzero(self._leaf[sources] != self._leaf[targets])
        here, there = self._leaf[sources[rows]], self._leaf[targets[rows]]
        rest, lane = np.divmod(hashes[rows], self._to_spine.shape[1])
        parts.append(whole(rows, self._to_spine[here, lane], self._from_spine[there, lane]))
        far = self._pod[here] != self._pod[there]
        lane, core = lane[far], rest[far] % self._to_core.shape[2]
        up = self._to_core[self._pod[here[far]], lane, core]
        down = self._from_core[self._pod[there[far]], lane, core]
        return join([*parts, whole(rows[far], up, down)])

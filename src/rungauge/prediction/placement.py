"""Which device each rank runs on."""

import numpy as np

from rungauge.errors import RungaugeError
from rungauge.prediction.arrays import Ints, scramble
from rungauge.prediction.cluster import Cluster
from rungauge.units import counted

PLACEMENTS = {
    "packed": "Ranks fill one node after another, and one rack after another.",
    "spread": "Ranks take one device of every node in turn.",
    "striped": "Ranks fill one node of every rack in turn.",
    "random": "Ranks fill nodes that are drawn at random, with a fixed seed.",
}


def check_room(ranks: int, cluster: Cluster) -> None:
    if ranks > cluster.devices:
        raise RungaugeError(
            f"{ranks:,} ranks do not fit on {cluster.name}, which has "
            f"{counted(cluster.devices, 'device')}. Ask for fewer with --ranks, or raise nodes to "
            f"{-(-ranks // cluster.node.accelerators):,}."
        )


def place(ranks: int, cluster: Cluster, placement: str) -> Ints:
    check_room(ranks, cluster)
    nodes, each = np.arange(cluster.nodes), cluster.node.accelerators
    if placement == "striped":
        nodes = np.argsort(nodes % cluster.rack_nodes, kind="stable")
    elif placement == "random":
        nodes = np.argsort(scramble(nodes))
    devices = nodes[:, None] * each + np.arange(each)
    return (devices.T if placement == "spread" else devices).ravel()[:ranks]

"""A cluster, as its file describes it. Rates are bytes a second each way."""

import itertools
import math
from typing import Annotated

from msgspec import Meta, Struct, field

from rungauge.prediction.documents import Duration, Rate, Size

MOST_DEVICES = 1 << 20
KINDS = ("all-reduce", "all-gather", "reduce-scatter", "broadcast", "all-to-all")
SEND = "send"

Count = Annotated[int, Meta(ge=1, le=MOST_DEVICES)]
ByKind = tuple[tuple[str, float], ...]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Node(Table, frozen=True):
    accelerator: str | None = None
    accelerators: Annotated[int, Meta(ge=1, le=1024)] = 1
    link: Rate | None = None
    latency: Duration = 0.0
    memory: Size | None = None
    price: Annotated[float, Meta(ge=0, le=1e9)] | None = None


class Cable(Table, frozen=True):
    between: tuple[str, str]
    bandwidth: Rate | None = None
    latency: Duration | None = None


class Axis(Table, frozen=True):
    """One dimension of a grid. Its bandwidth and latency are each link's."""

    shape: str
    size: Count
    bandwidth: Rate
    latency: Duration = 0.0


class Network(Table, frozen=True):
    """What is None takes a default that depends on the topology and the cluster's size."""

    topology: str = "switch"
    bandwidth: Rate | None = None
    latency: Duration = 0.0
    hop_latency: Duration | None = None
    nics: Count | None = None
    routing: str = "adaptive"
    rack_nodes: Count | None = None
    oversubscription: Annotated[float, Meta(ge=1, le=1e6)] = 1.0
    pod_racks: Count | None = None
    group_racks: Count | None = None
    dimensions: tuple[Count, ...] = ()
    axes: tuple[Axis, ...] = ()
    hosts: tuple[str, ...] = ()
    links: tuple[Cable, ...] = ()
    file: str | None = None
    ports: Annotated[int, Meta(ge=1, le=256)] | None = None
    optical_ports: Annotated[int, Meta(ge=0, le=256)] | None = None
    port_bandwidth: Rate | None = None
    reconfigure: str = "job"
    reconfiguration: Duration | None = None
    relay: bool = True


class Tuning(Table, frozen=True):
    """For each sort of transfer, the share of the stated rates it reaches, and its overhead."""

    inside: ByKind = ()
    between: ByKind = ()
    overhead_s: ByKind = ()

    def of(self, kind: str) -> tuple[float, float, float]:
        return (
            dict(self.inside).get(kind, 1.0),
            dict(self.between).get(kind, 1.0),
            dict(self.overhead_s).get(kind, 0.0),
        )


class Cluster(Table, frozen=True):
    nodes: Annotated[int, Meta(ge=0, le=MOST_DEVICES)] = 0  # In a file, 0 leaves it to the network.
    node: Node = field(default_factory=Node)
    network: Network = field(default_factory=Network)
    name: str = "cluster"
    tuning: Tuning = field(default_factory=Tuning)

    @property
    def devices(self) -> int:
        return self.nodes * self.node.accelerators

    @property
    def railed(self) -> bool:
        """Whether each NIC of a node is on a network of its own."""
        return self.network.topology in ("rail", "grid")

    @property
    def nics(self) -> int:
        return self.network.nics or (self.node.accelerators if self.railed else 1)

    @property
    def rails(self) -> int:
        return self.nics if self.railed else 1

    @property
    def bandwidth(self) -> float:
        return self.network.bandwidth or math.inf

    @property
    def hop_latency(self) -> float:
        stated = self.network.hop_latency
        return self.network.latency / 10 if stated is None else stated

    @property
    def rack_nodes(self) -> int:
        """By default a power of two that gives about as many racks as each has nodes."""
        if self.network.rack_nodes:
            return self.network.rack_nodes
        if self.network.topology == "dragonfly":
            # The smallest balanced one that holds them. Its global links are whole cables.
            return next(p for p in itertools.count(1) if 2 * p * p * (2 * p * p + 1) >= self.nodes)
        return min(32, 1 << (self.nodes.bit_length() - 1) // 2)

    @property
    def racks(self) -> int:
        return -(-self.nodes // self.rack_nodes)

    @property
    def rack_bandwidth(self) -> float:
        return self.rack_nodes * self.bandwidth / self.network.oversubscription

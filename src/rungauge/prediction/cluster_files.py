"""Reads a cluster from a file or a preset, and refuses one that could not be built."""

import math
import os
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import fields, replace

from rungauge import units
from rungauge.errors import RungaugeError
from rungauge.prediction import documents
from rungauge.prediction.cluster import MOST_DEVICES, Cluster, Network, Node
from rungauge.prediction.networks import dragonfly, graph, grid, optical, site_files


def _dgx(accelerator: str, link: float, nics: int, gigabits: int) -> Cluster:
    node = Node(accelerator, 8, link, 1e-6)
    return Cluster(0, node, Network("fat-tree", nics * gigabits * 125e6, 5e-6, nics=nics))


def _ethernet(gigabits: int) -> Cluster:
    """A frame of 1,538 bytes on the wire holds 1,448 of TCP payload."""
    return Cluster(0, Node(), Network("switch", gigabits * 125e6 * 1448 / 1538, 30e-6))


PRESETS = {
    "dgx-v100": _dgx("v100-32gb", 150e9, 4, 100),
    "dgx-a100": _dgx("a100-80gb", 300e9, 8, 200),
    "dgx-h100": _dgx("h100-80gb", 450e9, 8, 400),
    "dgx-h200": _dgx("h200", 450e9, 8, 400),
    "dgx-b200": _dgx("b200", 900e9, 8, 400),
    **{f"ethernet-{rate}g": _ethernet(rate) for rate in (1, 10, 25, 100)},
}

_RACKS = ("rack_nodes", "oversubscription")
_LIGHT = (*_RACKS, "ports", "port_bandwidth", "reconfigure", "reconfiguration", "relay")
_EVERYWHERE = ("topology", "bandwidth", "latency", "hop_latency", "nics", "file")
_KEYS = {
    "switch": (),
    "fat-tree": (*_RACKS, "pod_racks", "routing"),
    "rail": (*_RACKS, "pod_racks", "routing"),
    "torus": ("dimensions", "port_bandwidth"),
    "grid": ("axes",),
    "dragonfly": (*_RACKS, "group_racks", "port_bandwidth"),
    "graph": (*_RACKS, "hosts", "links", "routing"),
    "hybrid-optical": (*_LIGHT, "optical_ports"),
    "hyper-flex-lion": (*_LIGHT, "dimensions"),
}
TOPOLOGIES = tuple(_KEYS)
_MOST_LINKS = 8_000_000


class Loaded(NamedTuple):
    cluster: Cluster
    notes: list[str]
    elastic: bool  # A preset has as many nodes as the job needs.


def read(name: str | os.PathLike[str], bandwidth: float | None = None) -> Loaded:
    """`bandwidth` stands in if the file states none."""
    path = Path(name)
    if not path.exists() and not path.suffix:
        preset = documents.choice(str(name), PRESETS, "a cluster file or a preset")
        return Loaded(replace(PRESETS[preset], name=preset), [], True)
    cluster, notes = Cluster(name=path.stem), list[str]()
    other: Path | None = path
    if path.suffix.lower() == ".json":
        raise RungaugeError(
            f"{path} is not a cluster file. Of ASTRA-sim's, name the network's .yml."
        )
    if path.suffix.lower() not in (".conf", ".yml", ".yaml"):
        table = {"name": path.stem} | documents.read_toml(path)
        if table.keys() & {"model", "step"}:
            raise RungaugeError(f"{path} describes a job. Name it as SOURCE, not with --cluster.")
        cluster = documents.convert(table, Cluster, path)
        if "tuning" in table:
            raise RungaugeError(f"{path}: tuning is not a key. Use --calibrate.")
        other = path.parent / cluster.network.file if cluster.network.file else None
    cluster = with_network(cluster, bandwidth=cluster.network.bandwidth or bandwidth)
    if other and other.suffix.lower() in (".yml", ".yaml"):
        cluster, notes = site_files.astra_sim(other, cluster)
    elif other:
        if not cluster.network.bandwidth:
            raise RungaugeError(
                f"{other} states no bandwidth. Add --bandwidth '100 Gbit/s', or name the file as "
                "network.file in a cluster file that has network.bandwidth."
            )
        cluster, notes = site_files.slurm(other, cluster)
    try:
        cluster = _completed(cluster)
    except RungaugeError as error:
        raise RungaugeError(f"{path}: {error}") from None
    if unused := _unused(cluster.network):
        notes.append(f"A {cluster.network.topology} has no use for {', '.join(unused)} in {path}.")
    return Loaded(cluster, notes, False)


def with_network(cluster: Cluster, **changes: object) -> Cluster:
    return replace(cluster, network=replace(cluster.network, **changes))


def with_bandwidth(cluster: Cluster, bandwidth: float) -> Cluster:
    """The same cluster with every link between its nodes faster or slower in proportion."""
    network, factor = cluster.network, bandwidth / cluster.bandwidth
    return with_network(
        cluster,
        bandwidth=bandwidth,
        port_bandwidth=network.port_bandwidth and network.port_bandwidth * factor,
        axes=tuple(replace(axis, bandwidth=axis.bandwidth * factor) for axis in network.axes),
        links=tuple(
            replace(link, bandwidth=link.bandwidth and link.bandwidth * factor)
            for link in network.links
        ),
    )


def with_topology(cluster: Cluster, topology: str) -> Cluster:
    """The same nodes and racks on another network."""
    return _completed(with_network(cluster, topology=topology))


def _unused(network: Network) -> list[str]:
    return [
        f"network.{field.name}"
        for field in fields(Network)
        if getattr(network, field.name) != field.default
        and field.name not in (*_EVERYWHERE, *_KEYS[network.topology])
    ]


def _completed(cluster: Cluster) -> Cluster:
    network, choice = cluster.network, documents.choice
    topology = choice(network.topology, _KEYS, "a network.topology")
    axes = tuple(
        replace(axis, shape=choice(axis.shape, grid.SHAPES, "the shape of an axis"))
        for axis in network.axes * (topology == "grid")
    )
    rails = network.nics or cluster.node.accelerators
    bandwidth = network.bandwidth or rails * sum(
        a.bandwidth * {"ring": 2, "mesh": a.size - 1}.get(a.shape, 1) for a in axes
    )
    if not bandwidth and network.links and all(link.bandwidth for link in network.links):
        bandwidth = min(link.bandwidth or 0 for link in network.links)
    sizes = [a.size for a in axes] or network.dimensions * (topology == "torus")
    cluster = replace(
        with_network(
            cluster,
            topology=topology,
            axes=axes,
            bandwidth=bandwidth or None,
            routing=choice(network.routing, ("adaptive", "ecmp"), "a network.routing"),
            reconfigure=choice(
                network.reconfigure, ("job", "step", "never"), "a time to reconfigure"
            ),
        ),
        nodes=cluster.nodes or len(network.hosts) or math.prod(sizes) * bool(sizes),
    )
    check(cluster)
    if sizes and math.prod(sizes) != cluster.nodes:
        raise RungaugeError(
            f"a {topology} of {' × '.join(map(str, sizes))} has {math.prod(sizes):,} nodes, and "
            f"nodes is {cluster.nodes:,}. Make them agree."
        )
    return cluster


def check(cluster: Cluster) -> None:
    node, network, topology = cluster.node, cluster.network, cluster.network.topology
    if not cluster.nodes:
        raise RungaugeError("nodes is missing or 0. Add a line such as: nodes = 8")
    if cluster.devices > MOST_DEVICES:
        raise RungaugeError(
            f"{cluster.devices:,} devices pass the limit of {MOST_DEVICES:,}. Use fewer nodes."
        )
    if node.accelerators > 1 and not node.link:
        raise RungaugeError('node.link is missing. Add a rate such as: link = "300 GB/s"')
    if cluster.nodes > 1 and not network.bandwidth:
        raise RungaugeError('network.bandwidth is missing. Add one, such as "100 Gbit/s".')
    if cluster.nics > node.accelerators:
        raise RungaugeError(
            f"network.nics is {cluster.nics}, and a node has "
            f"{units.counted(node.accelerators, 'accelerator')}. Count those that one accelerator "
            "uses together as one NIC."
        )
    if topology == "grid" and not network.axes:
        raise RungaugeError("a grid needs [[network.axes]], each with shape, size and bandwidth.")
    if topology == "graph":
        _check_graph(cluster)
    if topology in optical.MOST_RACKS:
        _check_optical(cluster)
    meshes = sum(cluster.devices * axis.size for axis in network.axes if axis.shape == "mesh")
    if topology == "dragonfly":
        size = dragonfly.group_size(cluster)
        meshes = cluster.racks * size + (cluster.racks // size) ** 2
    if meshes > _MOST_LINKS:
        raise RungaugeError(f"{meshes:,} links pass the limit of {_MOST_LINKS:,}. Use fewer nodes.")


def _check_graph(cluster: Cluster) -> None:
    hosts = graph.host_names(cluster)
    if len(set(hosts)) != cluster.nodes or len(hosts) != cluster.nodes:
        raise RungaugeError(
            f"nodes is {cluster.nodes:,}, and the network names {len(set(hosts)):,} different "
            "hosts. Make them agree."
        )
    neighbours: dict[str, list[str]] = {host: [] for host in hosts}
    for one, other in (link.between for link in cluster.network.links):
        neighbours.setdefault(one, []).append(other)
        neighbours.setdefault(other, []).append(one)
    reached, frontier = {hosts[0]}, {hosts[0]}
    while frontier := {name for at in frontier for name in neighbours[at]} - reached:
        reached |= frontier
    if apart := next((host for host in hosts if host not in reached), None):
        raise RungaugeError(
            f"the network is disconnected: no path leads from {hosts[0]} to {apart}. Add a "
            f'[[network.links]] such as between = ["{hosts[0]}", "{apart}"].'
        )


def _check_optical(cluster: Cluster) -> None:
    network = cluster.network
    if cluster.racks > (most := optical.MOST_RACKS[network.topology]):
        raise RungaugeError(
            f"{cluster.racks:,} racks pass a {network.topology}'s limit of {most:,}. "
            "Raise network.rack_nodes."
        )
    if network.topology == "hybrid-optical":
        ports, lit = optical.hybrid_ports(cluster)
        if lit >= ports:
            raise RungaugeError(
                f"network.optical_ports is {lit} of {ports} ports, which leaves none for the "
                "packet core. Lower it, or raise network.ports."
            )
        return
    sizes = optical.lion_dimensions(cluster)
    shape = " × ".join(map(str, sizes))
    if len(sizes) > 3 or max(sizes) > optical.LARGEST_GROUP:
        raise RungaugeError(
            f"network.dimensions is {shape}. Give up to three, each of at most "
            f"{optical.LARGEST_GROUP} racks."
        )
    if not cluster.racks <= math.prod(sizes) <= 2 * most:
        raise RungaugeError(
            f"network.dimensions of {shape} do not fit {cluster.racks:,} racks. Make them agree."
        )
    if network.ports and network.ports // len(sizes) < max(sizes):
        raise RungaugeError(
            f"groups of {shape} racks need {len(sizes) * max(sizes)} wavelengths a rack, and "
            f"network.ports is {network.ports}. Raise it, or raise network.rack_nodes."
        )

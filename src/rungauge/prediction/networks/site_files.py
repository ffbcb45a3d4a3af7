"""Other tools' descriptions of a network: Slurm's topology.conf and ASTRA-sim's YAML."""

import itertools
import math
import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from rungauge.errors import RungaugeError
from rungauge.prediction import documents
from rungauge.prediction.cluster import MOST_DEVICES, Axis, Cable, Cluster, Count, Network

_SLURM_KEYS = ("switchname", "switches", "nodes", "linkspeed", "blockname", "blocksizes")
_ASTRA_SHAPES = {"ring": "ring", "switch": "switch", "fullyconnected": "mesh"}


def host_list(text: str, where: str) -> list[str]:
    """Expands Slurm's `gpu[01-04,09],login`."""
    names: list[str] = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\]?)+", text):
        pieces = re.split(r"\[([^\]]*)\]", pattern)
        brackets = [
            [
                re.fullmatch(r"(\d{1,12})(?:-(\d{1,12}))?", span, re.ASCII)
                for span in spans.split(",")
            ]
            for spans in pieces[1::2]
        ]
        spans = [
            [(len(m[1]), range(int(m[1]), int(m[2] or m[1]) + 1)) for m in bracket if m]
            for bracket in brackets
        ]
        sound = all(map(all, brackets)) and all(numbers for s in spans for _, numbers in s)
        if not sound or re.search(r"[\[\]]", "".join(pieces[::2])):
            raise RungaugeError(f"{where}: {pattern!r} is not a list of names like gpu[01-08,11].")
        if len(names) + math.prod(sum(len(n) for _, n in s) for s in spans) > MOST_DEVICES:
            raise RungaugeError(f"{where}: {pattern} passes the limit of {MOST_DEVICES:,} names.")
        choices = [[f"{n:0{width}}" for width, numbers in s for n in numbers] for s in spans]
        for chosen in itertools.product(*choices):
            names.append("".join(map("".join, zip(pieces[::2], (*chosen, ""), strict=True))))
    return names


def _slurm_lines(path: Path) -> dict[str, tuple[str, list[str], list[str]]]:
    """Each switch's or block's place in the file, nodes, and lower switches."""
    found = {}
    for number, line in enumerate(documents.read_text(path).splitlines(), 1):
        where, fields = f"{path}, line {number}", {}
        for word in re.sub(r"\s*([=,])\s*", r"\1", line.partition("#")[0]).split():
            key, _, value = word.partition("=")
            if key.lower() not in _SLURM_KEYS:
                fix = documents.suggest(key.lower(), _SLURM_KEYS)
                raise RungaugeError(f"{where}: {key:.40} is not a key of topology.conf. {fix}")
            fields[key.lower()] = value.strip('"')
        name = fields.get("switchname") or fields.get("blockname")
        if name in found or (not name and fields.keys() - {"blocksizes"}):
            raise RungaugeError(f"{where}: give this line a SwitchName or BlockName of its own.")
        if name:
            nodes, lower = (host_list(fields.get(key, ""), where) for key in ("nodes", "switches"))
            found[name] = (where, nodes, lower)
    return found


def slurm(path: Path, cluster: Cluster) -> tuple[Cluster, list[str]]:
    """The file gives only a shape. Each switch's uplinks carry what its nodes can send."""
    switches, notes = _slurm_lines(path), []
    home: dict[str, str] = {}
    parents: dict[str, list[str]] = {name: [] for name in switches}
    for name, (where, nodes, lower) in switches.items():
        home |= {node: name for node in nodes if node not in home}
        for child in lower:
            if child not in switches:
                raise RungaugeError(f"{where}: no line defines the switch {child}. Add one.")
            parents[child].append(name)
    if not home:
        raise RungaugeError(f"{path} lists no nodes. Add lines like SwitchName=s0 Nodes=gpu[0-7].")
    if twice := sum(len(nodes) for _, nodes, _ in switches.values()) - len(home):
        notes.append(f"{path.name} lists nodes again {twice}×; each is on its first switch only.")
    below: dict[str, set[str]] = {}

    def reached(name: str, trail: tuple[str, ...]) -> set[str]:
        if name in trail or len(trail) > 64:
            raise RungaugeError(f"{switches[name][0]}: {name} lies below itself. Remove the loop.")
        if name not in below:
            _, nodes, lower = switches[name]
            own = {node for node in nodes if home[node] == name}
            below[name] = own.union(*(reached(child, (*trail, name)) for child in lower))
        return below[name]

    if max(len(reached(name, ())) for name in switches) < len(home):
        parents = {name: above or ["(root)"] for name, above in parents.items()}
        notes.append(f"No switch in {path.name} reaches every node, so one is added above them.")
    links = [Cable((node, switch)) for node, switch in home.items()]
    for name, above in parents.items():
        rate = len(below[name]) * cluster.bandwidth
        rate /= cluster.network.oversubscription if switches[name][1] else 1
        links += [Cable((name, parent), rate / len(above)) for parent in above if rate]
    notes.append(
        f"{path.name} gives the shape of the network; LinkSpeed has no unit and is unused."
    )
    network = replace(
        cluster.network,
        topology="graph",
        hosts=tuple(home)[: cluster.nodes or None],
        links=tuple(links),
        rack_nodes=cluster.network.rack_nodes or max(len(n) for _, n, _ in switches.values()),
    )
    return replace(cluster, nodes=cluster.nodes or len(home), network=network), notes


class _Astra(Struct):
    topology: Annotated[list[str], Meta(min_length=1)]
    npus_count: list[Count]
    bandwidth: list[Annotated[float, Meta(ge=1e-6, le=1e9)]]
    latency: list[Annotated[float, Meta(ge=0, le=1e12)]]


def astra_sim(path: Path, cluster: Cluster) -> tuple[Cluster, list[str]]:
    """A first dimension that is a switch becomes the inside of a node."""
    import yaml

    try:
        document = yaml.safe_load(documents.read_text(path))
    except yaml.YAMLError as error:
        raise RungaugeError(f"{path} is not valid YAML: {error}. Correct it.") from None
    read = documents.convert(document, _Astra, path)
    columns = (read.topology, read.npus_count, read.bandwidth, read.latency)
    if len({len(column) for column in columns}) > 1:
        raise RungaugeError(f"{path}: its four lists differ in length. Give each one a dimension.")
    axes = []
    for shape, size, rate, nanoseconds in zip(*columns, strict=True):
        shape = documents.choice(shape, _ASTRA_SHAPES, f"a topology for {path}")
        axes.append(Axis(_ASTRA_SHAPES[shape], size, rate * 2**30, nanoseconds * 1e-9))
    node = replace(cluster.node, accelerators=1)
    if axes[0].shape == "switch":
        inside = axes.pop(0)
        node = replace(
            node, accelerators=inside.size, link=inside.bandwidth, latency=2 * inside.latency
        )
    network = Network(topology="grid", axes=tuple(axes)) if axes else Network()
    nodes = math.prod(axis.size for axis in axes)
    note = f"The GB/s of {path.name} are GiB/s, as ASTRA-sim reads them."
    return replace(cluster, nodes=nodes, node=node, network=network), [note]

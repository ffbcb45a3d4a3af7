"""Chakra execution traces: for each rank, a file of length-prefixed Protocol Buffers."""

import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rungauge.errors import RungaugeError
from rungauge.prediction import documents
from rungauge.prediction.cluster import SEND
from rungauge.prediction.work import Work
from rungauge.prediction.workloads.replicas import Replicas

_NAME = re.compile(r"(.*?)(?:[._-]?(\d+))?\.et(?:\.gz)?", re.IGNORECASE)
_SEND, _RECEIVE, _COLLECTIVE = 5, 6, 7
_BARRIER = 9
# By CollectiveCommType. Collectives with a root move about what a broadcast does.
_KINDS = (
    *("all-reduce", "broadcast", "all-gather", "broadcast", "broadcast", "broadcast"),
    *("all-to-all", "reduce-scatter", "reduce-scatter", "all-reduce"),
)
_WANTED = re.compile(rb"\n.(comm_(type|size|src|dst|tag)|pg_name|is_cpu_op)", re.DOTALL)
_LARGEST = 1 << 28


class Node(NamedTuple):
    id: int
    name: str
    type: int
    seconds: float
    after: list[int]
    control: list[int]  # In a converted trace, these only tell which operator holds which.
    attributes: dict[str, int | bytes]

    def number(self, name: str, default: int = 0) -> int:
        return value if isinstance(value := self.attributes.get(name), int) else default

    @property
    def transfers(self) -> bool:
        """A host's call to start a collective is marked as one too, but has no type."""
        return self.type in (_SEND, _RECEIVE) or (
            self.type == _COLLECTIVE and "comm_type" in self.attributes
        )


class Trace(NamedTuple):
    path: Path
    rank: int
    nodes: list[Node]


def files(path: Path) -> list[Path]:
    """Of a folder, of one file, or of the prefix that ASTRA-sim is given."""
    if path.is_file():
        return [path] if _NAME.fullmatch(path.name) else []
    if path.is_dir():
        return sorted(file for file in path.iterdir() if _NAME.fullmatch(file.name))
    near = files(path.parent) if path.parent.is_dir() else []
    return [
        file for file in near if (found := _NAME.fullmatch(file.name)) and found[1] == path.name
    ]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value, at = value | (data[at] & 127) << shift, at + 1
        if data[at - 1] < 128:
            return value, at
    raise ValueError


def _sized(data: bytes, at: int) -> tuple[bytes, int]:
    size, at = _varint(data, at)
    if at + size > len(data):
        raise ValueError
    return data[at : at + size], at + size


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    value: int | bytes
    while at < len(data):
        tag, at = _varint(data, at)
        if tag & 7 == 0:
            value, at = _varint(data, at)
        elif tag & 7 == 2:
            value, at = _sized(data, at)
        else:
            width = {1: 8, 5: 4}[tag & 7]
            value, at = int.from_bytes(data[at : at + width], "little"), at + width
        yield tag >> 3, value


def _node(data: bytes) -> Node:
    numbers: dict[int, int] = {}
    lists: dict[int, list[int]] = {4: [], 5: []}
    name, attributes = "", {}
    for field, value in _fields(data):
        if isinstance(value, int):
            numbers[field] = value
            lists.get(field, []).append(value)
        elif field == 2:
            name = value.decode(errors="replace")
        elif field in lists:
            at = 0
            while at < len(value):
                item, at = _varint(value, at)
                lists[field].append(item)
        elif field == 10 and (wanted := _WANTED.match(value)):
            attributes[wanted[1].decode()] = next((v for f, v in _fields(value) if f > 2), 0)
    seconds = numbers.get(7, 0) * 1e-6
    return Node(numbers.get(1, 0), name, numbers.get(3, 0), seconds, lists[5], lists[4], attributes)


def _read(path: Path, rank: int) -> Trace:
    nodes: list[Node] = []
    try:
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as file:
                data = file.read(_LARGEST + 1)
        else:
            data = documents.read_bytes(path)
        if len(data) > _LARGEST:
            raise RungaugeError(f"{path} passes the limit of 256 MiB a rank. Trace fewer steps.")
        _, at = _sized(data, 0)  # The trace's metadata.
        while at < len(data):
            message, at = _sized(data, at)
            nodes.append(_node(message))
    except (ValueError, LookupError, EOFError, OSError, zlib.error):
        raise RungaugeError(
            f"{path} is not a whole Chakra trace: it breaks off after {len(nodes):,} nodes. "
            "Convert or copy it again."
        ) from None
    ids = Counter(node.id for node in nodes)
    if not nodes:
        raise RungaugeError(f"{path} holds no nodes. Convert the trace again.")
    for node in nodes:
        problem = next(
            (f"depends on {d}, which is missing" for d in node.after if d not in ids), ""
        )
        if ids[node.id] > 1:
            problem = "shares its id with another"
        if node.number("comm_type") >= len(_KINDS) or node.number("comm_size") >= 1 << 63:
            problem = "has a comm_type or a comm_size that is out of range"
        if problem:
            raise RungaugeError(f"{path}: node {node.id} {problem}. Convert the trace again.")
    if not any(node.after for node in nodes):
        nodes = [node._replace(after=node.control) for node in nodes]
    return Trace(path, rank, nodes)


def read(paths: list[Path]) -> list[Trace]:
    ranks = {path: int(found[2] or 0) for path in paths if (found := _NAME.fullmatch(path.name))}
    if sorted(ranks.values()) != list(range(len(paths))) and len(paths) > 1:
        raise RungaugeError(
            f"The {len(paths)} traces in {paths[0].parent} are not numbered 0 to {len(paths) - 1}. "
            "Name the prefix of one job's files, or a single file."
        )
    return [_read(path, rank) for rank, path in enumerate(sorted(ranks, key=ranks.__getitem__))]


class Lowered(NamedTuple):
    work: Work
    places: dict[int, tuple[Trace, Node]]  # Of each task.


def lower(
    traces: list[Trace], ranks: int, speed: float, straggler: float, communicating: bool = True
) -> Lowered:
    """A transfer starts when every rank in it is ready. Ranks find it by its group and its turn."""
    work, replicas = Work(ranks), Replicas(range(len(traces)), len(traces), ranks)
    members: dict[object, list[int]] = {}
    for trace in traces:
        for pg_name in {n.attributes.get("pg_name") for n in trace.nodes if n.type == _COLLECTIVE}:
            members.setdefault(pg_name, []).append(trace.rank)
    transfers: dict[object, int] = {}
    places: dict[int, tuple[Trace, Node]] = {}
    for cohort in replicas.cohorts(speed, straggler):
        trace, rank, tasks = traces[cohort.recorded], cohort.members[0], {}
        turns: Counter[object] = Counter()
        batches: dict[tuple[str, bool], list[Node]] = {}
        for node in trace.nodes:
            if not node.transfers:
                batches.setdefault((node.name, not node.number("is_cpu_op")), []).append(node)
                continue
            kind, group, size = _transfer(trace, node, members, len(traces))
            stream = (kind, group, node.number("comm_tag"))
            turns[stream] += 1
            if (key := (stream, turns[stream])) not in transfers or not communicating:
                groups = replicas.groups(kind, group) if communicating else [rank]
                transfers[key] = int(work.collective(kind, groups, size))
            tasks[node.id] = transfers[key]
        for (name, on_device), nodes in batches.items():
            seconds = [node.seconds * cohort.slowdown for node in nodes]
            made = work.compute(seconds, rank, name, shared=on_device).tolist()
            tasks |= {node.id: task for node, task in zip(nodes, made, strict=True)}
        edges = [(tasks[n.id], tasks.get(d, -1)) for n in trace.nodes for d in n.after]
        work.after(*np.array(edges, np.int64).reshape(-1, 2).T)
        places |= {tasks[node.id]: (trace, node) for node in trace.nodes}
    return Lowered(work, places)


def _transfer(
    trace: Trace, node: Node, members: dict[object, list[int]], world: int
) -> tuple[str, tuple[int, ...] | None, float]:
    size = node.number("comm_size") * (node.number("comm_type") != _BARRIER)
    if node.type != _COLLECTIVE:
        pair = (node.number("comm_src", trace.rank), node.number("comm_dst", trace.rank))
        if max(pair) >= world:
            raise RungaugeError(
                f"{trace.path}: node {node.id} exchanges data with rank {max(pair)}, whose trace "
                "is missing. Name the folder that holds every rank's file."
            )
        return SEND, pair, size
    group = tuple(members[node.attributes.get("pg_name")])
    kind = _KINDS[node.number("comm_type")]
    return (
        kind,
        group if len(group) < world else None,
        size * (len(group) if kind == "all-gather" else 1),
    )


def cyclic(places: dict[int, tuple[Trace, Node]], tasks: list[int]) -> RungaugeError:
    cycle = [places[task] for task in (*tasks[:8], tasks[0])]
    listed = " after ".join(f"{node.id} ({node.name:.30})" for _, node in cycle)
    return RungaugeError(
        f"{cycle[0][0].path}: nodes wait for each other in a cycle: {listed}. Remove one of these "
        "dependencies, and check that all ranks order their collectives alike."
    )

"""A Chakra execution trace of a typical step: a folder with `chakra.RANK.et` for each rank."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rungauge.analysis.phases import NAMES
from rungauge.analysis.step_program import buckets, extraction
from rungauge.analysis.step_program.program import Call, Step
from rungauge.analysis.study import Study
from rungauge.progress import Progress
from rungauge.reporting import output
from rungauge.reporting.exports.content import SIGNATURE
from rungauge.reporting.exports.protobuf import field, varint
from rungauge.run.reader import Run

_COMPUTE, _SEND, _RECEIVE, _COLLECTIVE = 4, 5, 6, 7
_TYPES = {"all-reduce": 0, "all-gather": 2, "broadcast": 5, "all-to-all": 6, "reduce-scatter": 7}
_INT32, _INT64, _BOOL, _TEXT = 7, 9, 27, 29


def _attribute(name: str, sort: int, value: int | str, within: int = 10) -> bytes:
    return field(within, field(1, name), field(sort, value))


def _node(number: int, name: str, sort: int, after: list[int], *more: bytes) -> bytes:
    dependencies = field(5, *map(varint, after)) if after else b""
    head = field(1, number) + field(2, name) + field(3, sort) + dependencies
    return b"".join((head, *more, _attribute("is_cpu_op", _BOOL, 0)))


def _transfer(number: int, call: Call, after: list[int], rank: int, world: int) -> bytes:
    size = call.size / (len(call.group or range(world)) if call.kind == "all-gather" else 1)
    sized = _attribute("comm_size", _INT64, round(size))
    if call.kind == "send" and call.group:
        ends = zip(("comm_src", "comm_dst", "comm_tag"), (*call.group, 0), strict=True)
        named = (_attribute(name, _INT32, value) for name, value in ends)
        name, sort = ("send", _SEND) if call.group[0] == rank else ("recv", _RECEIVE)
        return _node(number, name, sort, after, sized, *named)
    group = _attribute("pg_name", _TEXT, "-".join(map(str, call.group))) if call.group else b""
    kind = _attribute("comm_type", _INT64, _TYPES[call.kind])
    return _node(number, call.kind, _COLLECTIVE, after, kind, sized, group)


def _nodes(step: Step, rank: int, world: int) -> Iterator[bytes]:
    """Compute is cut wherever a call is launched or needed. A group's calls run in turn."""
    calls = buckets.bucketed(step, None)
    cuts, phases, launches, joins = step.pieces(calls)
    micros = np.rint(np.append(0, cuts) * 1e6).astype(np.int64).tolist()
    latest: dict[object, int] = {}
    for piece, phase in enumerate(phases.tolist()):
        after = [piece] * bool(piece) + (len(cuts) + 1 + np.flatnonzero(joins == piece)).tolist()
        times = field(6, micros[piece]), field(7, micros[piece + 1] - micros[piece])
        yield _node(piece + 1, NAMES[phase], _COMPUTE, after, *times)
        for at in np.flatnonzero(launches == piece).tolist():
            call, number = calls[at], len(cuts) + 1 + at
            after = [piece + 1, *([latest[call.group]] if call.group in latest else [])]
            yield _transfer(number, call, after, rank, world)
            latest[call.group] = number


def write(run: Run, path: Path, progress: Progress) -> None:
    program = extraction.program(Study(run), most_steps=1, scales=False)
    metadata = field(1, "0.0.4") + _attribute("origin", _TEXT, SIGNATURE, within=2)
    path.mkdir()
    for done, (rank, step) in enumerate(zip(program.ranks, program.steps[0], strict=True)):
        progress(f"Writing rank {rank}", done / len(program.ranks))
        messages = (metadata, *_nodes(step, rank, program.world))
        (path / f"chakra.{rank}.et").write_bytes(b"".join(varint(len(m)) + m for m in messages))


def is_ours(path: Path) -> bool:
    files = path.iterdir()
    return all(f.match("chakra.*.et") and SIGNATURE.encode() in output.head(f, 64) for f in files)

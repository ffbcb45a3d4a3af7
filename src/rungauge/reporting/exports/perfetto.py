"""Perfetto's own trace format. Field numbers are those of its `perfetto_trace.proto`."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from rungauge.analysis import tracks
from rungauge.progress import Progress
from rungauge.reporting import output
from rungauge.reporting.exports import content
from rungauge.reporting.exports.protobuf import Rows, field, fixed, messages, numbers
from rungauge.run import tables
from rungauge.run.reader import Run
from rungauge.run.records import Kind
from rungauge.run.tables import NULL, Columns

_PACKET = 1
_TIME, _SEQUENCE, _EVENT, _INTERNED, _FLAGS, _DESCRIPTOR = 8, 10, 11, 12, 13, 60
_CATEGORY, _ANNOTATION, _TYPE, _NAME, _TRACK, _READING, _FLOW = 3, 4, 9, 10, 11, 44, 47
_BEGIN, _END, _COUNTER = 1, 2, 4
_FRESH, _NEEDS_TEXTS = 1, 2
# Each argument's field in a DebugAnnotation: an unsigned number, or an interned text.
_ARGUMENTS = {"step": 3, "bytes": 3, "peer": 3, "inputs": 17, "called_from": 17}


def _descriptor(uuid: int, *fields: bytes) -> bytes:
    return field(_PACKET, field(_DESCRIPTOR, field(1, uuid), *fields))


def _texts(found: tracks.Tracks) -> bytes:
    def interned(number: int, texts: list[str], used: Iterable[int]) -> list[bytes]:
        return [field(number, field(1, n + 1), field(2, texts[n])) for n in used if n != NULL]

    def among(*columns: str) -> list[int]:
        return list(map(int, np.unique([found.events[column] for column in columns])))

    kinds = [kind.name.lower() for kind in Kind]
    data = [
        *interned(1, kinds, range(len(kinds))),
        *interned(2, found.texts, among("name")),
        *interned(3, list(_ARGUMENTS), range(len(_ARGUMENTS))),
        *interned(29, found.texts, among("inputs", "called_from")),
    ]
    return field(_PACKET, field(_SEQUENCE, 1), field(_FLAGS, _FRESH), field(_INTERNED, *data))


def _packets(times: np.ndarray, *fields: Rows) -> bytes:
    ones = np.ones(len(times), np.int64)
    header = (
        numbers(_TIME, times.clip(0)),
        numbers(_SEQUENCE, ones),
        numbers(_FLAGS, ones * _NEEDS_TEXTS),
    )
    return bytes(messages(_PACKET, *header, messages(_EVENT, *fields)))


def _slices(events: Columns, begins: np.ndarray) -> bytes:
    arguments = [
        messages(
            _ANNOTATION,
            numbers(1, np.full(len(begins), place)),
            numbers(number, events[name] + (number == _ARGUMENTS["inputs"])),
        ).where(events[name] != NULL)
        for place, (name, number) in enumerate(_ARGUMENTS.items(), 1)
        if (events[name] != NULL).any()
    ]
    flows = fixed(_FLOW, events["flow"]).where(events["flow"] > 0)
    opening = (
        numbers(_NAME, events["name"] + 1),
        numbers(_CATEGORY, events["kind"] + 1),
        flows,
        *arguments,
    )
    return _packets(
        np.where(begins, events["start_ns"], events["end_ns"]),
        numbers(_TYPE, np.where(begins, _BEGIN, _END)),
        numbers(_TRACK, events["track"] + 1),
        *(part.where(begins) for part in opening),
    )


def write(run: Run, path: Path, progress: Progress) -> None:
    found, (series, readings) = content.timeline(run), content.counters(run)
    events, names = found.events, tracks.process_names(run)
    launches = events["launch"][events["launch"] != NULL]
    events["flow"] = events["launch"] + 1
    events["flow"][launches] = launches + 1
    first_counter = len(found.tracks) + 1
    uuids = {key: first_counter + len(series) + n for n, key in enumerate(names)}
    with path.open("wb") as file:
        file.write(
            _descriptor(first_counter + len(series) + len(names), field(2, content.SIGNATURE))
        )
        # Pids repeat between nodes, so processes are numbered anew.
        for pid, (key, name) in enumerate(names.items(), 1):
            file.write(_descriptor(uuids[key], field(3, field(1, pid), field(6, name))))
        for uuid, track in enumerate(found.tracks, 1):
            file.write(_descriptor(uuid, field(2, track.name), field(5, uuids[track.process])))
        for uuid, (key, name) in enumerate(series, first_counter):
            file.write(_descriptor(uuid, field(2, name), field(5, uuids[key]), field(8)))
        file.write(_texts(found))
        rows, begins = found.brackets()
        for first in range(0, len(rows), content.PIECE):
            piece = slice(first, first + content.PIECE)
            file.write(_slices(tables.take(events, rows[piece]), begins[piece]))
            progress("Writing events", first / len(rows))
        if readings:
            which, times, values = map(np.array, zip(*readings, strict=True))
            kind = numbers(_TYPE, np.full(len(times), _COUNTER))
            file.write(
                _packets(
                    times, kind, numbers(_TRACK, which + first_counter), fixed(_READING, values)
                )
            )


def is_ours(path: Path) -> bool:
    return field(2, content.SIGNATURE) in output.head(path, 64)

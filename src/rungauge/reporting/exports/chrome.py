"""Chrome's trace event format, which Perfetto, chrome://tracing and `rungauge import` read."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from rungauge.analysis import tracks
from rungauge.progress import Progress
from rungauge.reporting import output
from rungauge.reporting.exports import content
from rungauge.run import tables
from rungauge.run.reader import Run
from rungauge.run.records import Kind
from rungauge.run.tables import NULL, Columns

_OPENING = b'{"creator":"%s","displayTimeUnit":"ms","traceEvents":[' % content.SIGNATURE.encode()
_NUMBERS = ("step", "bytes", "peer", "correlation", "device", "stream")
_TEXTS = ("inputs", "called_from")
_CATEGORIES = [kind.name.lower() for kind in Kind]


def _spans(found: tracks.Tracks, events: Columns, pids: list[int]) -> Iterator[dict[str, object]]:
    names = ("name", "kind", "track", "start_ns", "end_ns", "launch", *_TEXTS, *_NUMBERS)
    for name, kind, track, start, end, launch, *given in zip(
        *(events[n].tolist() for n in names), strict=True
    ):
        arguments: dict[str, object] = {
            key: found.texts[value] if key in _TEXTS else value
            for key, value in zip((*_TEXTS, *_NUMBERS), given, strict=True)
            if value != NULL
        }
        place = {"pid": pids[track], "tid": track + 1, "ts": start / 1000}
        title = f"step {arguments['step']}" if kind == Kind.STEP else found.texts[name]
        yield {
            "ph": "X",
            "cat": _CATEGORIES[kind],
            "name": title,
            **place,
            "dur": (end - start) / 1000,
            "args": arguments,
        }
        if launch != NULL:
            flow, source = (
                {"cat": "launch", "name": "launch", "id": launch},
                int(found.events["track"][launch]),
            )
            at = int(found.events["start_ns"][launch]) / 1000
            yield {"ph": "s", **flow, "pid": pids[source], "tid": source + 1, "ts": at}
            yield {"ph": "f", "bp": "e", **flow, **place}


def write(run: Run, path: Path, progress: Progress) -> None:
    found, (series, readings) = content.timeline(run), content.counters(run)
    names = tracks.process_names(run)
    numbered = {key: pid for pid, key in enumerate(names, 1)}
    pids, count = (
        [numbered[track.process] for track in found.tracks],
        tables.row_count(found.events),
    )
    header: list[dict[str, object]] = [
        {"ph": "M", "name": "process_name", "pid": numbered[key], "args": {"name": name}}
        for key, name in names.items()
    ]
    header += [
        {
            "ph": "M",
            "name": "thread_name",
            "pid": pids[n],
            "tid": n + 1,
            "args": {"name": track.name},
        }
        for n, track in enumerate(found.tracks)
    ]
    header += [
        {
            "ph": "C",
            "name": series[n][1],
            "pid": numbered[series[n][0]],
            "ts": time / 1000,
            "args": {"value": value},
        }
        for n, time, value in readings
    ]
    with path.open("wb") as file:
        file.write(_OPENING + msgspec.json.encode(header)[1:-1])
        for first in range(0, count, content.PIECE):
            events = tables.take(found.events, np.arange(first, min(first + content.PIECE, count)))
            file.write(b",\n" + msgspec.json.encode(list(_spans(found, events, pids)))[1:-1])
            progress("Writing events", first / count)
        file.write(b"]}\n")


def is_ours(path: Path) -> bool:
    return output.head(path).startswith(_OPENING)

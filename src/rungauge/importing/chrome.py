"""Chrome's trace event format, and PyTorch's profiler's (Kineto's) use of it."""

import gzip
import re
import zlib
from collections import Counter, defaultdict
from io import BufferedIOBase
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rungauge.importing import chrome_events, json_stream, pytorch
from rungauge.importing.chrome_events import NO_ARGUMENTS, Arguments, Event, Reading, integers
from rungauge.importing.trace import Advance, Index, Trace, Track, Unreadable
from rungauge.run import tables
from rungauge.run.records import ON_DEVICE, Kind
from rungauge.run.tables import NULL, Column

Id = int | str | None
_RANK = re.compile(r"\brank[ _-]?(\d{1,7})\b", re.I)
_DEVICE = re.compile(r"/device:[A-Z]+:(\d{1,7})")
_UNNUMBERED = 1 << 30  # Processes and threads that have only names are numbered from here.


def _number(given: Id, unnumbered: Index[Id]) -> int:
    found = re.fullmatch(r"(?:stream )?(\d{1,18})", str(given))
    return int(found[1]) if found else _UNNUMBERED + unnumbered[given]


class _Reader:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._labels: Index[tuple[str | None, Id]] = Index()
        self._threads: Index[tuple[Id, Id]] = Index()
        self._inputs: dict[tuple[bytes, bytes], tuple[int, int]] = {}
        self._lines: dict[str, int] = {}
        self._kinds = np.zeros(0, np.int64)
        self._process_names: dict[Id, str] = {}
        self._thread_names: dict[tuple[Id, Id], str] = {}
        self._host_events: Counter[int] = Counter()  # By thread, and only PyTorch's.
        self._on_device: set[int] = set()
        self._open: dict[object, list[tuple[int, int, int]]] = defaultdict(list)

    def _label_new(self) -> None:
        known = self._trace.labels
        if new := list(self._labels)[len(known) :]:
            known += [
                chrome_events.label(category or "", str(name or "")) for category, name in new
            ]
            kinds = [
                NULL if label.kind is None else label.kind for label in known[len(self._kinds) :]
            ]
            self._kinds = np.append(self._kinds, np.array(kinds, np.int64))

    def take(self, events: list[Event], text: bytes) -> None:
        starts, durations = chrome_events.times(events, text)
        phases = np.array([event.ph[:1] for event in events])
        rare = np.flatnonzero(np.isin(phases, list("MBEbeSFCiI")))
        self._take_rare([events[row] for row in rare], starts[rare].tolist())
        self._take_readings(events, text, starts, np.flatnonzero(phases == "C"))
        rows = np.flatnonzero(phases == "X")
        self._take_spans([events[row] for row in rows], starts[rows], durations[rows])
        if b'"cuda_profiler_range"' in text:
            self._take_kernel_counts(events, text, starts)

    def _take_spans(self, events: list[Event], starts: Column, durations: Column) -> None:
        if not events:
            return
        labels = self._labels.of(map(attrgetter("cat", "name"), events))
        self._label_new()
        kinds, arguments = self._kinds[labels], [event.args or NO_ARGUMENTS for event in events]
        tracks = self._threads.of(map(attrgetter("pid", "tid"), events))
        on_device = np.isin(kinds, ON_DEVICE)
        self._on_device.update(np.unique(tracks[on_device]).tolist())
        busy, counts = np.unique(
            tracks[np.isin(kinds, (Kind.OP, Kind.RUNTIME))], return_counts=True
        )
        self._host_events.update(dict(zip(busy.tolist(), counts.tolist(), strict=True)))
        columns = {"track": tracks, "label": labels, "start_ns": starts, "duration_ns": durations}

        def fill(name: str, wanted: np.ndarray, values: Any = None) -> None:
            rows = np.flatnonzero(wanted)
            given = [getattr(arguments[row], name) for row in rows] if values is None else values
            columns.setdefault(name, np.full(len(events), NULL))[rows] = integers(given or [NULL])

        fill("correlation", on_device | np.isin(kinds, (Kind.RUNTIME, Kind.OPENMP)))
        fill("bytes", on_device | np.isin(kinds, (Kind.COLLECTIVE, Kind.MPI, Kind.IO)))
        fill("peer", np.isin(kinds, (Kind.COLLECTIVE, Kind.MPI)))
        fill("device", on_device)
        fill("stream", on_device)
        shaped = np.isin(kinds, (Kind.OP, Kind.COLLECTIVE))
        described = [self._describe(arguments[row]) for row in np.flatnonzero(shaped)]
        fill("inputs", shaped, [inputs for inputs, _, _ in described])
        fill("called_from", shaped, [line for _, _, line in described])
        sizes = np.full(len(events), NULL)
        sizes[shaped] = [size for _, size, _ in described]
        sized = (kinds == Kind.COLLECTIVE) & (sizes != NULL)
        columns["bytes"][sized] = sizes[sized]
        columns["process_group"] = np.full(len(events), NULL)
        for row in [row for row, given in enumerate(arguments) if given.elements or given.group]:
            self._describe_collective(columns, row, arguments[row])
        self._trace.add(tables.take(columns, kinds != NULL))

    def _describe(self, given: Arguments) -> tuple[int, int, int]:
        """An operator's inputs, their bytes, and the user's line."""
        key, stack = (bytes(given.dimensions), bytes(given.types)), given.stack
        if key not in self._inputs:
            text, size = pytorch.tensors(*map(msgspec.json.decode, key))
            self._inputs[key] = self._trace.text(text), size
        if type(stack) is not str:
            return *self._inputs[key], NULL
        if stack not in self._lines:
            self._lines[stack] = self._trace.text(pytorch.own_line(stack))
        return *self._inputs[key], self._lines[stack]

    def _describe_collective(self, columns: tables.Columns, row: int, given: Arguments) -> None:
        each = pytorch.element_bytes(given.dtype)
        if each and type(given.elements) is int and 0 <= given.elements < 1 << 58:
            columns["bytes"][row] = given.elements * each
        if given.group:
            columns["process_group"][row] = self._trace.text(str(given.group))

    def _take_rare(self, events: list[Event], starts: list[int]) -> None:
        spans: list[tuple[int, ...]] = []
        memory: dict[int, list[tuple[int, int, str, float]]] = defaultdict(list)
        for event, time in zip(events, starts, strict=True):
            given, phase, thread = event.args or NO_ARGUMENTS, event.ph, (event.pid, event.tid)
            key: object = thread
            if phase in "beSF":  # These may overlap, and end on another thread.
                key = event.pid, event.cat, str(event.id or event.id2), event.name
                thread = event.pid, f"async {event.name}"
            if event.name == "[memory]":
                if type(given.allocated) is int and type(on := given.allocated_on) is int:
                    name = "device_allocated_bytes" if on >= 0 else "allocated_bytes"
                    memory[max(on, NULL)].append(
                        (self._threads[thread], time, name, given.allocated)
                    )
            elif phase == "M" and event.name == "process_name":
                self._process_names[event.pid] = str(given.name)
            elif phase == "M" and event.name == "thread_name":
                self._thread_names[thread] = str(given.name).strip()
            elif phase in "BbS":
                label = self._labels[event.cat, event.name]
                self._open[key].append((self._threads[thread], label, time))
            elif phase in "EeF" and self._open.get(key):
                begun = self._open[key].pop()
                spans.append((*begun, max(time - begun[2], 0)))
                if not self._open[key]:
                    del self._open[key]
            elif phase in "iI":
                spans.append((self._threads[thread], self._labels[event.cat, event.name], time, 0))
        self._add_plain(spans)
        for device, rows in memory.items():
            self._trace.add_counters(rows, device)

    def _add_plain(self, spans: list[tuple[int, ...]]) -> None:
        self._label_new()
        columns = tables.from_rows(("track", "label", "start_ns", "duration_ns"), spans)
        self._trace.add(tables.take(columns, self._kinds[columns["label"]] != NULL))

    def _take_readings(
        self, events: list[Event], text: bytes, starts: Column, rows: Column
    ) -> None:
        given = json_stream.decode(text, list[Reading]) if len(rows) else []
        self._trace.add_counters(
            [
                (
                    self._threads[event.pid, event.tid],
                    int(starts[row]),
                    str(event.name) if key in ("value", event.name) else f"{event.name} {key}",
                    value,
                )
                for row in rows
                for event in [events[row]]
                for key, value in (given[row].args or {}).items()
                if type(value) in (int, float)
            ]
        )

    def _take_kernel_counts(self, events: list[Event], text: bytes, starts: Column) -> None:
        """CUPTI replays each kernel to count for it, so these come without true times."""
        trace, given = self._trace, json_stream.decode(text, list[Reading])
        rows = [
            (track, start, trace.stack([(str(event.name), "", NULL)]), trace.text(key), int(value))
            for event, reading, start in zip(events, given, starts.tolist(), strict=True)
            if event.cat == "cuda_profiler_range"
            for track in [self._threads[event.pid, event.tid]]
            for key, value in (reading.args or {}).items()
            if type(value) in (int, float) and 0 <= value < 1 << 62
        ]
        names = ("track", "start_ns", "stack", "name", "value")
        trace.readings["counts"].append(tables.from_rows(names, rows))

    def finish(self, path: Path) -> bool:
        """Places each thread and stream in a process. Tells whether the trace is PyTorch's."""
        trace, numbers = self._trace, Index[Id]()
        self._add_plain([(*begun, NULL) for stack in self._open.values() for begun in stack])
        threads, names = list(self._threads), self._process_names
        hosts: Counter[Id] = Counter()
        for thread, count in self._host_events.items():
            hosts[threads[thread][0]] += count
        by_pytorch = any(key[0] in chrome_events.PYTORCH_CATEGORIES for key in self._labels)
        stated = {
            pid: int(found[1]) for pid, name in names.items() if (found := _RANK.search(name))
        }
        devices = {pid: int(found[1]) for pid, n in names.items() if (found := _DEVICE.search(n))}
        streams = {threads[thread][0] for thread in self._on_device} | devices.keys()
        others = [pid for pid, _ in threads if pid not in streams]
        mains: dict[int | None, Id] = {}
        for pid in [*(pid for pid, _ in hosts.most_common()), *others]:
            mains.setdefault(stated.get(pid), pid)
        for index, (pid, tid) in enumerate(threads):
            name = self._thread_names.get((pid, tid), tid if isinstance(tid, str) else "")
            joins = pid not in hosts and (by_pytorch or pid in streams)
            owner = mains.get(stated.get(pid), pid) if joins else pid
            device = devices.get(pid, _number(pid, numbers) if index in self._on_device else NULL)
            track = Track(_number(owner, numbers), _number(tid, numbers), name, device)
            # XLA repeats each stream's work on other lines.
            trace.tracks.append(None if pid in devices and not name.startswith("Stream") else track)
            trace.process_names[track.pid] = names.get(
                owner, owner if isinstance(owner, str) else ""
            )
            trace.ranks[track.pid] = stated.get(owner, f"{track.pid}" if by_pytorch else str(path))
        return by_pytorch


def _take_metadata(trace: Trace, metadata: dict[str, Any]) -> None:
    """Only these keys are read. Some sites store the job's environment under others."""
    match metadata:
        case {"baseTimeNanoseconds": int(base)} if 0 <= base < 1 << 62:
            trace.base_ns = base
    match metadata:
        case {"host_name": str(host)}:
            trace.node = host
    match metadata:
        case {"deviceProperties": [{"name": str(name)}, *_]}:
            trace.machine["accelerator"] = name
    job = metadata.get("distributedInfo")
    match job:
        case {"rank": int(rank)} if 0 <= rank < 1 << 31:
            trace.ranks = {p: rank if isinstance(r, str) else r for p, r in trace.ranks.items()}
    match job:
        case {"world_size": int(size)} if 0 < size < 1 << 31:
            trace.world_size = size
    for group in job.get("pg_config") or () if isinstance(job, dict) else ():
        match group:
            case {"pg_name": str(name), "pg_size": int(size)} if size == trace.world_size:
                trace.groups[trace.text(name)] = [(0, size, 1)]
            case {"pg_name": str(name), "ranks": list(ranks)}:
                members = integers(ranks or [NULL]).tolist()
                trace.groups[trace.text(name)] = [(r, r + 1, 1) for r in members if r != NULL]


def read(paths: list[Path], trace: Trace, advance: Advance) -> str:
    [path] = paths
    reader = _Reader(trace)
    with path.open("rb") as raw:
        size = path.stat().st_size
        file: BufferedIOBase = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        events = json_stream.Events(file, Event)
        try:
            for piece, text in events:
                if piece:
                    reader.take(piece, text)
                advance(raw.tell() / size)
        except (gzip.BadGzipFile, zlib.error) as error:
            raise Unreadable(path, f"its gzip stream is damaged ({error})") from None
        except (ValueError, RecursionError, OverflowError) as error:
            raise Unreadable(path, error) from None
    by_pytorch = reader.finish(path)
    _take_metadata(trace, events.metadata)
    trace.cut = events.cut
    return "kineto" if by_pytorch else "chrome"

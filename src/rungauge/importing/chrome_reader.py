"""Turns Chrome's trace events into a trace's events, readings, threads and processes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import compress
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rungauge.analysis.intervals import Mask
from rungauge.importing import chrome_events, pytorch
from rungauge.importing.chrome_events import NO_ARGUMENTS, Arguments, Event, integers
from rungauge.importing.trace import RAW, Index, Trace, Track
from rungauge.run import tables
from rungauge.run.records import ON_DEVICE, Kind
from rungauge.run.tables import NULL, Column

Id = int | str | None
Counted = Iterator[tuple[tuple[Event, int], dict[str, float]]]

_OTHER_PHASES = frozenset("MBEbeSFCiI")
_KERNEL_COUNTS = "cuda_profiler_range"
_REMEMBERED = 1 << 14
_RANK = re.compile(r"\brank[ _-]?(\d{1,7})\b", re.I)
_DEVICE = re.compile(r"/device:[A-Z]+:(\d{1,7})")
_UNNUMBERED = 1 << 30  # Processes and threads that have only names are numbered from here.


def _number(given: Id, unnumbered: Index[Id]) -> int:
    found = re.fullmatch(r"(?:stream )?(\d{1,18})", str(given))
    return int(found[1]) if found else _UNNUMBERED + unnumbered[given]


class Reader:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._labels: Index[tuple[str | None, Id]] = Index()
        self._threads: Index[tuple[Id, Id]] = Index()
        self._describe = lru_cache(_REMEMBERED)(self._describe_inputs)
        self._own_line = lru_cache(_REMEMBERED)(lambda stack: trace.text(pytorch.own_line(stack)))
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

    def take(self, piece: list[Event], text: bytes) -> None:
        def timed(events: list[Event]) -> Iterator[tuple[Event, int]]:
            return zip(events, chrome_events.starts(events, piece, text).tolist(), strict=True)

        def counted(events: list[Event]) -> Counted:
            readings = chrome_events.readings(events, piece, text) if events else []
            return zip(timed(events), readings, strict=True)

        spans = [event for event in piece if event.ph == "X"]
        others = [event for event in piece if event.ph in _OTHER_PHASES]
        self._take_others(timed(others))
        self._take_readings(counted([event for event in others if event.ph == "C"]))
        if spans:
            self._take_spans(spans, chrome_events.starts(spans, piece, text), text)
        if _KERNEL_COUNTS.encode() in text:
            self._take_kernel_counts(counted([e for e in spans if e.cat == _KERNEL_COUNTS]))

    def _take_spans(self, events: list[Event], starts: Column, text: bytes) -> None:
        labels = self._labels.of(map(attrgetter("cat", "name"), events))
        self._label_new()
        kinds, arguments = self._kinds[labels], [event.args or NO_ARGUMENTS for event in events]
        tracks = self._threads.of(map(attrgetter("pid", "tid"), events))

        def among(*wanted: Kind) -> Mask:
            return np.asarray(np.any([kinds == kind for kind in wanted], axis=0))

        def given(name: str, rows: Mask) -> list[Any]:
            return list(map(attrgetter(name), compress(arguments, rows.tolist())))

        on_device, calls = among(*ON_DEVICE), among(Kind.COLLECTIVE, Kind.MPI, Kind.IO)
        self._on_device.update(np.flatnonzero(np.bincount(tracks[on_device])).tolist())
        counts = np.bincount(tracks[among(Kind.OP, Kind.RUNTIME)])
        self._host_events.update({int(t): int(counts[t]) for t in np.flatnonzero(counts)})
        columns = {name: np.full(len(events), NULL) for name in RAW}
        columns |= {"track": tracks, "label": labels, "start_ns": starts}
        columns["duration_ns"] = chrome_events.durations(events)
        for name, rows in {
            "correlation": on_device | among(Kind.RUNTIME, Kind.OPENMP),
            "bytes": on_device | calls,
            "peer": calls,
            **dict.fromkeys(("device", "stream"), on_device),
        }.items():
            columns[name][rows] = integers(given(name, rows) if rows.any() else [])
        shaped = among(Kind.OP, Kind.COLLECTIVE)
        if b'"Input Dims"' in text:
            keys = zip(
                *(map(bytes, given(n, shaped)) for n in ("dimensions", "types")), strict=True
            )
            described = np.array([*map(self._describe, keys)], np.int64).reshape(-1, 2)
            columns["inputs"][shaped] = described[:, 0]
            columns["bytes"][shaped] = described[:, 1]
        if b'"Call stack"' in text:
            columns["called_from"][shaped] = [
                *map(self._own_line, map(str, given("stack", shaped)))
            ]
        # An operator's inputs are no transfer.
        columns["bytes"][kinds == Kind.OP] = NULL
        for row in [row for row, own in enumerate(arguments) if own.elements or own.group]:
            self._describe_collective(columns, row, arguments[row])
        self._trace.add(tables.take(columns, kinds != NULL))

    def _describe_inputs(self, given: tuple[bytes, bytes]) -> tuple[int, int]:
        text, size = pytorch.tensors(*map(msgspec.json.decode, given))
        return self._trace.text(text), size

    def _describe_collective(self, columns: tables.Columns, row: int, given: Arguments) -> None:
        each = pytorch.element_bytes(given.dtype)
        if each and type(given.elements) is int and 0 <= given.elements < 1 << 58:
            columns["bytes"][row] = given.elements * each
        if given.group:
            columns["process_group"][row] = self._trace.text(str(given.group))

    def _take_others(self, events: Iterable[tuple[Event, int]]) -> None:
        spans: list[tuple[int, ...]] = []
        memory: dict[int, list[tuple[int, int, str, float]]] = defaultdict(list)
        for event, time in events:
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

    def _take_readings(self, events: Counted) -> None:
        self._trace.add_counters(
            [
                (self._threads[event.pid, event.tid], time, f"{event.name}{suffix}", value)
                for (event, time), readings in events
                for key, value in readings.items()
                for suffix in [f" {key}" * (key not in ("value", event.name))]
            ]
        )

    def _take_kernel_counts(self, events: Counted) -> None:
        """CUPTI replays each kernel to count for it, so these come without true times."""
        trace = self._trace
        rows = [
            (self._threads[event.pid, event.tid], time, kernel, trace.text(key), int(value))
            for (event, time), readings in events
            for kernel in [trace.stack([(str(event.name), "", NULL)])]
            for key, value in readings.items()
            if 0 <= value < 1 << 62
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
            if not trace.process_names[track.pid].startswith("launcher"):
                unknown = f"{track.pid}" if by_pytorch else str(path)
                trace.ranks[track.pid] = stated.get(owner, unknown)
        return by_pytorch

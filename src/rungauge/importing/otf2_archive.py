"""OTF2 archives, as Score-P and TAU write them: regions, MPI messages and metrics."""

import re
from pathlib import Path
from typing import Any

from rungauge import extras
from rungauge.importing import pytorch
from rungauge.importing.trace import Advance, Index, Label, Trace, Track, Unreadable
from rungauge.run import tables
from rungauge.run.records import Kind
from rungauge.run.tables import NULL

_COLUMNS = ("track", "label", "start_ns", "duration_ns", "bytes", "peer", "process_group")
_START, _DURATION, _BYTES, _PEER, _GROUP = range(2, 7)
_ROWS = 100_000
_MESSAGES = {"MpiSend": "receiver", "MpiIsend": "receiver", "MpiRecv": "sender"}
_SOURCE_PARADIGMS = ("COMPILER", "SAMPLING", "UNKNOWN")


def _name(value: object) -> str:
    """Of a member of one of the library's enumerations."""
    return str(value).rpartition(".")[2]


def _label(region: Any, on_device: bool) -> Label:
    name, paradigm = region.name or "", _name(region.paradigm)
    if on_device:
        return Label(
            name, {"Memcpy": Kind.MEMCPY, "Memset": Kind.MEMSET}.get(name[:6], Kind.KERNEL)
        )
    if paradigm in ("CUDA", "OPENCL", "HIP"):
        return Label(name, Kind.RUNTIME)
    if paradigm in _SOURCE_PARADIGMS and not name.startswith("MPI_"):
        file = region.source_file or ""
        line = f"{file}:{region.begin_line_number}" if region.begin_line_number else None
        return Label(name, Kind.FUNCTION, None, file, line)
    return pytorch.host_label(name, Kind.OP if name.startswith("aten::") else Kind.ANNOTATION)


class _Reader:
    def __init__(self, definitions: Any, trace: Trace) -> None:
        self._trace, self._definitions = trace, definitions
        self._clock = definitions.clock_properties
        self._regions: Index[tuple[Any, bool]] = Index()
        self._rows: list[list[int]] = []
        self._readings: list[tuple[int, int, str, float]] = []
        self._tracks = {location: index for index, location in enumerate(definitions.locations)}
        self._open: list[list[list[int]]] = [[] for _ in self._tracks]
        self._pids = {group: pid for pid, group in enumerate(definitions.location_groups)}
        self._place()

    def _place(self) -> None:
        trace, devices = self._trace, Index[Any]()
        stated = {
            location.group: rank
            for group in self._definitions.groups
            if (_name(group.group_type), _name(group.paradigm)) == ("COMM_LOCATIONS", "MPI")
            for rank, location in enumerate(group.members)
        }
        for location, index in self._tracks.items():
            group, device = location.group, NULL
            if _name(location.type) in ("GPU", "ACCELERATOR_STREAM"):
                device, group = devices[group], group.creating_location_group or group
            pid, named = self._pids[group], re.search(r"[Rr]ank (\d{1,7})", group.name or "")
            trace.tracks.append(Track(pid, index, location.name or "", device))
            trace.ranks[pid] = stated.get(group, int(named[1]) if named else f"{pid}")
            trace.process_names[pid] = group.name or ""

    def _world_rank(self, communicator: Any, rank: int) -> int:
        members = getattr(getattr(communicator, "group", None), "members", ())
        found = (
            self._trace.ranks.get(self._pids[members[rank].group]) if rank < len(members) else None
        )
        return found if isinstance(found, int) else NULL

    def take(self, location: Any, event: Any) -> None:
        track, kind = self._tracks[location], type(event).__name__
        time = (event.time - self._clock.global_offset) * 10**9 // self._clock.timer_resolution
        stack = self._open[track]
        if kind in ("Enter", "CallingContextEnter"):
            region = event.region if kind == "Enter" else event.calling_context.region
            label = self._regions[region, self._trace.tracks[track].device != NULL]  # type: ignore[union-attr]
            stack.append([track, label, time, NULL, NULL, NULL, NULL])
        elif kind in ("Leave", "CallingContextLeave") and stack:
            self._rows.append(row := stack.pop())
            row[_DURATION] = max(time - row[_START], 0)
        elif kind == "Metric":
            members = getattr(event.metric, "metric_class", event.metric).members
            self._readings += [
                (track, time, m.name, v) for m, v in zip(members, event.values, strict=False)
            ]
        elif stack and (kind in _MESSAGES or kind == "MpiCollectiveEnd"):
            self._describe(stack[-1], kind, event)
        if len(self._rows) + len(self._readings) > _ROWS:
            self._flush()

    def _describe(self, call: list[int], kind: str, event: Any) -> None:
        communicator = event.communicator
        call[_GROUP] = self._trace.text(f"{communicator.name} ({communicator._ref})")
        size = len(getattr(getattr(communicator, "group", None), "members", ()))
        if call[_GROUP] not in self._trace.groups:
            members = (self._world_rank(communicator, rank) for rank in range(size))
            self._trace.groups[call[_GROUP]] = [(r, r + 1, 1) for r in members if r != NULL]
        if kind == "MpiCollectiveEnd":
            # Score-P counts a reduction's or a gather's buffer once for each rank that gets it.
            repeated = _name(event.collective_op) in ("ALLREDUCE", "ALLGATHER", "ALLGATHERV")
            call[_BYTES] = event.size_sent // max(size, 1) if repeated else event.size_sent
        elif call[_PEER] == NULL or kind != "MpiRecv":  # An exchange counts as its send.
            call[_BYTES] = event.msg_length
            call[_PEER] = self._world_rank(communicator, getattr(event, _MESSAGES[kind]))

    def _flush(self) -> None:
        self._trace.add(tables.from_rows(_COLUMNS, self._rows))
        self._trace.add_counters(self._readings)
        self._rows, self._readings = [], []

    def finish(self) -> None:
        unfinished = [row for stack in self._open for row in stack]
        self._rows += unfinished
        self._flush()
        self._trace.cut = bool(unfinished)
        self._trace.labels = [_label(*key) for key in self._regions]


def read(paths: list[Path], trace: Trace, advance: Advance) -> str:
    [path] = paths
    otf2 = extras.load("otf2", "Reading OTF2")
    try:
        with extras.quiet_otf2(), otf2.reader.open(str(path)) as archive:
            reader = _Reader(archive.definitions, trace)
            total = sum(location.number_of_events for location in archive.definitions.locations)
            for done, (location, event) in enumerate(archive.events):
                reader.take(location, event)
                if not done % 10_000:
                    advance(done / max(total, done + 1))
            reader.finish()
    except (
        otf2.error.Error,
        extras.load("_otf2", "").Error,
        ArithmeticError,
        LookupError,
    ) as error:
        cause = f"the archive is damaged, or lacks its .def file or its folder of events ({error})"
        raise Unreadable(path, cause) from None
    return "otf2"

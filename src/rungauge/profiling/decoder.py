"""Turns probes' records into rows of the stored tables."""

import ast
from collections import defaultdict
from typing import Any

import numpy as np
from msgspec import Struct

from rungauge.probe import wire
from rungauge.profiling import spans
from rungauge.profiling.rings import Records, join
from rungauge.run import nesting, tables
from rungauge.run.records import Kind
from rungauge.run.tables import NULL, Column, Columns

_MOST_OPEN = 10_000


class Memory(Struct):
    """What one process's later records need of its earlier ones."""

    open: dict[str, bytes] = {}
    stray_ends: list[tuple[int, int]] = []  # Their begins may be in another thread's next batch.
    thread_groups: dict[int, int] = {}
    calls: dict[tuple[int, int, int], int] = {}
    source: int = 0
    step_ends: list[int] = []  # The latest few, and the steps that they ended.
    step_numbers: list[int] = []


class Batch:
    def __init__(self) -> None:
        self.tables: dict[str, list[Columns]] = defaultdict(list)
        self.names: dict[int, str] = {}
        self.notes: list[tuple[int, dict[str, Any]]] = []


def _text(records: Records) -> bytes:
    return np.stack((records["time"], records["key"]), axis=1).tobytes().partition(b"\0")[0]


def _readings(process: int, records: Records) -> Columns:
    return {
        "process": np.full(len(records), process),
        "start_ns": records["time"].copy(),
        "name": records["name"].copy(),
        "value": records["key"].copy(),
        "device": records["value"].astype(np.int64) - 1,
    }


class Decoder(Struct):
    """Its whole state can be saved, so that another process can carry on after a kill."""

    next_id: int = 0
    processes: dict[int, Memory] = {}

    def _ids(self, count: int) -> Column:
        self.next_id += count
        return np.arange(self.next_id - count, self.next_id)

    def decode(self, process: int, threads: list[tuple[int, Records]], batch: Batch) -> None:
        memory = self.processes.setdefault(process, Memory())
        threads = sorted(threads, key=lambda thread: thread[0])
        pieces = [records for _, records in threads]
        records = join(pieces)
        tids = np.repeat([tid for tid, _ in threads], [len(piece) for piece in pieces])
        types = records["type"].copy()
        rare = np.flatnonzero(types > wire.DETAIL)
        if len(rare):
            self._texts(records[rare], batch)
            for at in rare[types[rare] == wire.NOTE]:
                note = ast.literal_eval(_text(records[at - records["value"][at] : at]).decode())
                memory.thread_groups |= dict.fromkeys(note.get("threads", ()), note.get("group", 0))
                batch.notes.append((process, note))
            steps = rare[types[rare] == wire.STEP]
            if len(steps):
                batch.tables["steps"].append(self._steps(process, records[steps], tids[steps]))
            if len(activities := rare[types[rare] == wire.DEVICE]):
                found = self._activities(process, records[activities], records[activities + 1])
                batch.tables["device"].append(found)
            if len(readings := rare[types[rare] == wire.COUNTER]):
                batch.tables["counters"].append(_readings(process, records[readings]))
        self._events(process, records, types, tids, batch)

    def _activities(self, process: int, records: Records, places: Records) -> Columns:
        return {
            "id": self._ids(len(records)),
            "process": np.full(len(records), process),
            "kind": records["kind"].astype(np.int64),
            "name": records["name"].copy(),
            "start_ns": records["time"].copy(),
            "duration_ns": records["key"] - records["time"],
            "child_ns": np.zeros(len(records), np.int64),
            "correlation": records["value"].astype(np.int64),
            "bytes": places["time"].copy(),
            "device": places["key"].copy(),
            "stream": places["name"].copy(),
        }

    @staticmethod
    def _texts(records: Records, batch: Batch) -> None:
        texts = records[(records["type"] == wire.TEXT) & (records["name"] != 0)]
        firsts = np.flatnonzero(texts["value"] == 0).tolist()
        content = np.stack((texts["time"], texts["key"]), axis=1).tobytes()
        for first, key in zip(firsts, texts["name"][firsts].tolist(), strict=True):
            text = content[16 * first : content.index(0, 16 * first)]
            batch.names[key] = text.decode(errors="replace")

    def _steps(self, process: int, records: Records, tids: Column) -> Columns:
        memory = self.processes[process]
        source = int(records["kind"].max())
        if source > memory.source:
            memory.source, memory.step_ends, memory.step_numbers = source, [], []
        best = np.sort(records[records["kind"] == memory.source], order="time")
        memory.step_ends += best["time"].tolist()
        memory.step_numbers += best["name"].tolist()
        columns = {
            "id": self._ids(len(records)),
            "process": np.full(len(records), process),
            "tid": tids,
            "step": records["name"],
            "source": records["kind"],
            "start_ns": records["key"],
            "duration_ns": records["time"] - records["key"],
            "operators": records["flags"] & wire.WHOLE_OPERATORS != 0,
            "shapes": records["flags"] & wire.WITH_SHAPES != 0,
            "overhead_ns": records["value"] * np.int64(1000),
        }
        return {name: column.astype(np.int64) for name, column in columns.items()}

    def _begun(self, process: int, records: Records, types: Column, tids: Column) -> Columns:
        at = np.flatnonzero(types == wire.BEGIN)
        begun = {
            "id": self._ids(len(at)),
            "process": np.full(len(at), process),
            "tid": tids[at],
            "kind": records["kind"][at].astype(np.int64),
            "name": records["name"][at],
            "start_ns": records["time"][at],
            "child_ns": np.zeros(len(at), np.int64),
            "key": records["key"][at],
        }
        if (phases := records["phase"][at]).any():
            begun["phase"] = np.where(phases, phases.astype(np.int64), NULL)
        if len(details := np.flatnonzero(types == wire.DETAIL)):
            self._detail(process, begun, np.searchsorted(at, details - 1), records[details])
        if (values := records["value"][at].astype(np.int64)).any():
            mpi = begun["kind"] == Kind.MPI
            begun["correlation"] = np.where(mpi | (values == 0), NULL, values)
            begun["sequence"] = np.where(mpi, values - 1, begun.get("sequence", NULL))
        return begun

    def _detail(self, process: int, begun: Columns, rows: Column, details: Records) -> None:
        def fill(name: str, values: Any, where: Column = rows) -> None:
            begun[name] = np.full(len(begun["id"]), NULL)
            begun[name][where] = values

        fill("shaped", 1)
        fill("inputs", np.where(details["name"], details["name"], NULL))
        fill("bytes", details["time"])
        fill("peer", details["value"].astype(np.int64) - 1)
        memory = self.processes[process]
        calls = np.flatnonzero(begun["kind"][rows] == Kind.COLLECTIVE)
        calls = calls[np.argsort(begun["start_ns"][rows[calls]], kind="stable")]
        at, groups, numbers = rows[calls], [], []
        columns = (details["key"][calls], begun["tid"][at], begun["name"][at], begun["peer"][at])
        for named, tid, name, peer in zip(*(column.tolist() for column in columns), strict=True):
            groups.append(group := named or memory.thread_groups.get(tid, NULL))
            # A group counts its collectives together, and each direction of each pair apart.
            series = (group, NULL if peer == NULL else name, peer)
            numbers.append(memory.calls.get(series, 0))
            memory.calls[series] = numbers[-1] + 1
        fill("process_group", np.where(details["key"], details["key"], NULL))
        begun["process_group"][at] = groups
        fill("sequence", numbers, at)
        begun["peer"][begun["peer"] == wire.ANY_PEER] = NULL

    def _events(
        self, process: int, records: Records, types: Column, tids: Column, batch: Batch
    ) -> None:
        memory = self.processes[process]
        carried = tables.unpack(memory.open)
        events = dict(tables.concatenate([carried, self._begun(process, records, types, tids)]))
        marks = np.flatnonzero(types <= wire.END)
        held = tables.row_count(carried)
        strays = np.array(memory.stray_ends, np.int64).reshape(-1, 2)
        keys = np.concatenate(
            (carried.get("key", strays[:0, 0]), strays[:, 0], records["key"][marks])
        )
        times = np.concatenate(
            (carried.get("start_ns", strays[:0, 1]), strays[:, 1], records["time"][marks])
        )
        begins = np.concatenate((np.arange(held + len(strays)) < held, types[marks] == wire.BEGIN))
        closers, stray = spans.pair(keys, times, begins)
        closed = (closers != spans.OPEN) & (closers != spans.LOST)
        ends = np.where(closed, times[closers * closed], closers)
        stray[: held + len(strays)] = False
        memory.stray_ends = list(zip(keys[stray].tolist(), times[stray].tolist(), strict=True))
        if not events:
            return
        rows = np.flatnonzero(closed & (closers >= held + len(strays)))
        _amend(events, rows, records, marks[closers[rows] - held - len(strays)])
        self._nest(events, ends, held)
        unfinished = ends == spans.OPEN
        unfinished[np.flatnonzero(unfinished)[:-_MOST_OPEN]] = False
        memory.open = tables.pack(tables.take(events, unfinished)) if unfinished.any() else {}
        _file(events, ~unfinished, batch)

    @staticmethod
    def _nest(events: Columns, ends: Column, held: int) -> None:
        """Adds durations and parents. The first `held` events began in earlier batches."""
        starts = events["start_ns"]
        ended = (ends != spans.OPEN) & (ends != spans.LOST)
        events["duration_ns"] = np.where(ended, ends - starts, NULL)
        # A collective may end long after the call that started it has returned.
        encloses = events["kind"] != Kind.COLLECTIVE
        order = np.argsort(events["tid"], kind="stable")
        found = nesting.parents(events["tid"][order], starts[order], (ends * encloses)[order])
        parent = np.empty_like(found)
        parent[order] = np.where(found >= 0, order[found], -1)
        nesting.link(events, parent, encloses, held)

    def unfinished(self) -> Columns:
        events = tables.concatenate(tables.unpack(m.open) for m in self.processes.values())
        return {name: column for name, column in events.items() if name in tables.EVENT}

    def retire(self, process: int, batch: Batch) -> None:
        """The process has ended, so what is open will stay so."""
        if (memory := self.processes.pop(process, None)) and memory.open:
            events = tables.unpack(memory.open)
            _file(events, np.ones(tables.row_count(events), bool), batch)


def _amend(events: Columns, rows: Column, records: Records, ends: Column) -> None:
    """What a read or a receive learnt by its end."""
    learning = np.isin(events["kind"][rows], (Kind.MPI, Kind.IO))
    rows, ends = rows[learning], ends[learning]
    for column, field in (("bytes", "name"), ("peer", "value")) if len(rows) else ():
        learnt = records[field][ends].astype(np.int64)
        events[column] = events.get(column, np.full(len(events["id"]), NULL)).copy()
        events[column][rows[learnt > 0]] = learnt[learnt > 0] - 1


def _file(events: Columns, rows: spans.Mask, batch: Batch) -> None:
    for table, columns in tables.by_table(events, rows):
        batch.tables[table].append(columns)

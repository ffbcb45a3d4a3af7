"""Turns a `Trace` into one share of a run, a bounded number of events at a time."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from rungauge.analysis.collectives import runs_on_device
from rungauge.importing import pytorch, steps
from rungauge.importing.trace import Advance, Index, Trace
from rungauge.run import nesting, tables
from rungauge.run.records import ON_DEVICE, Kind, Process, Recorder, Status
from rungauge.run.share import Share
from rungauge.run.tables import NULL, Column, Columns
from rungauge.run.writer import Writer

BATCH = 25_000
_SEALED = 20  # Batches to a Parquet part.
_MOST_HELD = 10_000
_FIRST_NS = 1  # Stored times start here, clear of NULL.
_NEVER = np.iinfo(np.int64).max
_POINT_TO_POINT = ("send", "recv", "probe")


class Storing:
    def __init__(self, trace: Trace, folder: Path, ordinal: int) -> None:
        self._trace = trace
        trace.flush()
        self.pids = {tables.text_id(f"{ordinal} {t.pid}"): t.pid for t in trace.tracks if t}
        self._describe_tracks({pid: key for key, pid in self.pids.items()})
        self._describe_labels()
        first, last = self._span()
        self._shift = _FIRST_NS - first
        status = Status(time_ns=last + self._shift, since_ns=_FIRST_NS, finished=True)
        status.interrupted, status.warnings = trace.cut, trace.warnings
        self.recorder = Recorder(
            node=trace.node,
            machine=trace.machine,
            task=ordinal,
            max_bytes=_NEVER,
            started_ns=_FIRST_NS,
            wall_offset_ns=trace.base_ns - self._shift,
            status=status,
            groups=trace.groups,
        )
        self._share = Share(folder, self.recorder)
        self._writer = Writer(self._share, _NEVER, trace.database)
        self._steps: dict[int, Columns] = {}
        self._activity: dict[int, steps.Activity] = defaultdict(steps.Activity)
        self._calls: list[Columns] = []
        self._used: set[int] = set()
        self._next_id = 0

    def _describe_tracks(self, keys: dict[int, int]) -> None:
        """Two tracks may be one thread, under a number and under its text."""
        lanes: Index[tuple[int, ...]] = Index()
        rows = [
            (lanes[t.pid, t.tid, t.device], keys[t.pid], t.tid, t.device) if t else (NULL,) * 4
            for t in self._trace.tracks
        ]
        self._tracks = tables.from_rows(("lane", "process", "tid", "device"), rows)
        self._trace.database.register("tracks", self._tracks | {"track": np.arange(len(rows))})

    def _describe_labels(self) -> None:
        text = self._trace.text
        rows = [
            (
                *(text(label.name), label.kind or NULL, label.phase or NULL),
                *(text(label.file), text(label.own_line)),
                label.kind == Kind.OP and bool(pytorch.BACKWARD.search(label.name)),
                label.kind == Kind.COLLECTIVE and not runs_on_device(label.name),
                label.name.startswith(pytorch.PROFILER_STEP),
                steps.may_mark_steps(label),
                any(word in label.name.lower() for word in _POINT_TO_POINT),
            )
            for label in self._trace.labels
        ]
        names = (
            "name",
            "kind",
            "phase",
            "file",
            "line",
            "backward",
            "on_host",
            "step",
            "marks",
            "direct",
        )
        self._labels = tables.from_rows(names, rows)
        self._trace.database.register("labels", self._labels | {"label": np.arange(len(rows))})

    def _fetch(self, sql: str) -> Columns:
        found = self._trace.database.execute(sql).fetchnumpy()
        return {name: np.asarray(column, np.int64) for name, column in found.items()}

    def _span(self) -> tuple[int, int]:
        self._spans = self._fetch(
            f"""SELECT process, min(start_ns) AS first, max(start_ns + greatest(duration_ns,
                    0)) AS last
                FROM raw JOIN tracks USING (track) WHERE lane <> {NULL} GROUP BY process"""
        )
        pieces = (piece for pieces in self._trace.readings.values() for piece in pieces)
        times: list[Any] = [
            self._spans["first"],
            self._spans["last"],
            *(p.get("start_ns", []) for p in pieces),
        ]
        known = np.concatenate([np.asarray(column, np.int64) for column in times])
        first = int(known.min()) if len(known) else 0
        return first, max(int(known.max(initial=first)), first + self._trace.span_ns)

    def _find_steps(self) -> None:
        marks = self._fetch(
            f"""SELECT process, tid, label, start_ns + {self._shift} AS start_ns, duration_ns
                FROM raw JOIN tracks t USING (track) JOIN labels USING (label)
                WHERE marks = 1 AND duration_ns > 0 AND lane <> {NULL} AND t.device = {NULL}
                ORDER BY process, start_ns, duration_ns DESC"""
        )
        firsts = dict(
            zip(self._spans["process"].tolist(), self._spans["first"].tolist(), strict=True)
        )
        for process, own in tables.split(marks, "process").items():
            self._steps[process] = steps.find(
                own, self._trace.labels, firsts[process] + self._shift
            )

    def _ids(self, count: int) -> Column:
        self._next_id += count
        return np.arange(self._next_id - count, self._next_id)

    def _number(self, rows: Columns) -> None:
        rows["step"] = np.full(tables.row_count(rows), NULL)
        for process in self._steps.keys() & tables.distinct(rows["process"]).tolist():
            own = rows["process"] == process
            rows["step"][own] = steps.number(self._steps[process], rows["start_ns"][own])

    def _expand(self, raw: Columns) -> Columns:
        """From places in the trace's lists to the stored columns."""
        track, label = tables.take(self._tracks, raw["track"]), raw["label"]
        kinds = self._labels["kind"][label]
        on_device = np.isin(kinds, ON_DEVICE) | (track["device"] != NULL)
        kinds[on_device & ~np.isin(kinds, ON_DEVICE)] = Kind.KERNEL

        def either(name: str, fallback: Column) -> Column:
            return np.where(raw[name] == NULL, fallback, raw[name])

        events = raw | {
            "id": self._ids(len(label)),
            "process": track["process"],
            "tid": np.where(on_device, NULL, track["tid"]),
            "kind": kinds,
            "name": self._labels["name"][label],
            "phase": np.where(on_device, NULL, self._labels["phase"][label]),
            "start_ns": raw["start_ns"] + self._shift,
            "child_ns": np.zeros(len(label), np.int64),
            "inputs": either("inputs", self._labels["file"][label]),
            "called_from": either("called_from", self._labels["line"][label]),
            "device": np.where(on_device, either("device", track["device"].clip(0)), NULL),
            "stream": np.where(on_device, either("stream", track["tid"]), NULL),
        }
        self._number(events)
        return events

    def _nest(self, events: Columns, held: int) -> Column:
        """Returns their ends. Times are rounded, so an event is in what holds its middle."""
        starts, durations, on_host = (
            events["start_ns"],
            events["duration_ns"],
            events["tid"] != NULL,
        )
        ends = np.where(durations == NULL, _NEVER, starts + durations) * on_host
        parent = nesting.parents(events["lane"], starts + durations.clip(0) // 2, ends)
        parent[~on_host] = -1
        nesting.link(events, parent, np.arange(len(ends)) >= held, held)
        events["called_from"] = nesting.inherited(events["called_from"], parent)
        calls = np.flatnonzero((events["kind"] == Kind.COLLECTIVE) & (parent >= 0))
        calls = calls[events["kind"][parent[calls]] == Kind.OP]
        for name in ("bytes", "process_group"):  # An operator around a collective describes it.
            stated = events[name][parent[calls]]
            events[name][calls] = np.where(stated == NULL, events[name][calls], stated)
        return np.asarray(ends)

    def _keep(self, events: Columns) -> None:
        """Collectives wait until the end, to be numbered in the order of their starts."""
        for name in ("bytes", "process_group"):
            events[name] = np.where(events["kind"] == Kind.OP, NULL, events[name])
        for own in tables.split(tables.take(events, events["tid"] != NULL), "lane").values():
            sorts = (self._labels[name][own["label"]] == 1 for name in ("backward", "on_host"))
            self._activity[int(own["process"][0])].note(int(own["tid"][0]), own, *sorts)
        grouped = (events["kind"] == Kind.MPI) & (events["process_group"] != NULL)
        calls = (events["kind"] == Kind.COLLECTIVE) | grouped & (
            self._labels["direct"][events["label"]] == 0
        )
        self._calls.append(tables.take(events, calls))
        for table, columns in tables.by_table(events, ~calls):
            self._share.fresh[table].append(columns)

    def _store_events(self, advance: Advance) -> None:
        database = self._trace.database
        [(total,)] = database.execute(
            f"""CREATE OR REPLACE TABLE sorted AS SELECT raw.*, lane FROM raw
                JOIN tracks USING (track)
                JOIN labels USING (label) WHERE lane <> {NULL} AND step = 0
                ORDER BY lane, start_ns, duration_ns <> {NULL}, duration_ns DESC, raw.rowid"""
        ).fetchall()
        database.execute("DROP TABLE raw")
        carried: Columns = {}
        for first in range(0, total, BATCH):
            if first and not first % (BATCH * _SEALED):
                self._writer.seal()
            raw = self._fetch(f"FROM sorted WHERE rowid >= {first} AND rowid < {first + BATCH}")
            events = dict(tables.concatenate([carried, self._expand(raw)]))
            ends = self._nest(events, tables.row_count(carried))
            still_open = (events["lane"] == events["lane"][-1]) & (ends > events["start_ns"][-1])
            still_open[np.flatnonzero(still_open)[:-_MOST_HELD]] = False
            still_open &= first + BATCH < total
            carried = tables.take(events, still_open)
            self._keep(tables.take(events, ~still_open) if still_open.any() else events)
            advance(min((first + BATCH) / total, 1))

    def _store_collectives(self) -> None:
        """A group counts its collectives together, and each direction of each pair apart."""
        if calls := tables.concatenate(self._calls):
            calls = tables.take(calls, np.argsort(calls["start_ns"], kind="stable"))
            apart = (calls["process_group"] == NULL) | (self._labels["direct"][calls["label"]] == 1)
            series = (
                calls["process"],
                calls["process_group"],
                calls["name"] * apart,
                calls["peer"],
            )
            counts: Counter[tuple[int, ...]] = Counter()
            numbers = []
            for key in zip(*(column.tolist() for column in series), strict=True):
                numbers.append(counts[key])
                counts[key] += 1
            calls["sequence"] = np.array(numbers)
            for table, columns in tables.by_table(calls, np.ones(len(numbers), bool)):
                self._share.fresh[table].append(columns)

    def _store_steps(self) -> None:
        no_steps = tables.from_rows(("tid", "start_ns"), [])
        for process in self._spans["process"].tolist():
            own = self._steps.get(process, no_steps)
            count = tables.row_count(own)
            flags = {"id": self._ids(count), "operators": np.ones(count, np.int64)}
            flags |= dict.fromkeys(("shapes", "overhead_ns"), np.zeros(count, np.int64))
            for table, rows in (
                ("steps", own | flags),
                ("phases", self._activity[process].phases(own)),
            ):
                if count := tables.row_count(rows):
                    self._share.fresh[table].append(rows | {"process": np.full(count, process)})

    def _store_readings(self) -> None:
        for table, pieces in self._trace.readings.items():
            if rows := tables.concatenate(pieces):
                rows = rows | {n: self._tracks[n][rows["track"]] for n in ("process", "tid")}
                rows = tables.take(rows, rows["process"] != NULL)
                if "start_ns" in rows:
                    rows["start_ns"] += self._shift
                    self._number(rows)
                self._share.fresh[table].append(rows)
                self._used.update(tables.distinct(rows["process"]).tolist())
        self._share.fresh["stacks"].append(
            tables.from_rows(tables.TABLES["stacks"], self._trace.stacks)
        )

    def store(self, advance: Advance) -> None:
        """Processes are left without ranks. One with nothing to show is left out."""
        trace = self._trace
        self._find_steps()
        self._store_events(advance)
        self._store_collectives()
        self._store_steps()
        self._store_readings()
        threads: dict[int, dict[int, str]] = defaultdict(dict)
        for track in trace.tracks:
            if track and track.device == NULL and track.name not in ("", str(track.tid)):
                threads[track.pid][track.tid] = track.name
        for key in sorted(
            self._used.union(self._spans["process"].tolist()), key=self.pids.__getitem__
        ):
            pid = self.pids[key]
            name = trace.process_names.get(pid, "")
            self.recorder.processes[key] = Process(
                key, pid, name=name, threads=threads[pid], ended=True
            )
        self._share.names = trace.names
        self._writer.seal()

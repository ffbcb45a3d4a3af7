"""The SQLite files of `nsys export --type sqlite`: CUDA, NVTX and MPI."""

import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from rungauge.importing import pytorch
from rungauge.importing.trace import Advance, Index, Label, Trace, Track, Unreadable
from rungauge.launch import secrets
from rungauge.run.records import Kind
from rungauge.run.tables import NULL

_ROWS = 100_000
_COPIES = dict(
    enumerate(("", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"))
)
_NCCL = re.compile(
    r"nccl(AllReduce|AllGather|ReduceScatter|Reduce|Broadcast|Send|Recv|All[tT]oAll)"
)
_EMITTED = re.compile(r", (?:seq|op_id|sizes) = ")  # What PyTorch's emit_nvtx adds to a name.
_TEXT = "(SELECT value FROM StringIds WHERE id = {})"

# A global id holds a thread in its lowest 24 bits, and a process in the next 24.
_ON_DEVICE = {"device": "deviceId", "stream": "streamId", "correlation": "correlationId"}
_TRANSFER = _ON_DEVICE | {"bytes": "bytes"}
_MESSAGE = {"bytes": "size", "peer": "remoteRank"}
_TABLES: dict[str, tuple[Kind, str, str, dict[str, str]]] = {
    "CUPTI_ACTIVITY_KIND_KERNEL": (Kind.KERNEL, "globalPid", "demangledName", _ON_DEVICE),
    "CUPTI_ACTIVITY_KIND_MEMCPY": (Kind.MEMCPY, "globalPid", "copyKind", _TRANSFER),
    "CUPTI_ACTIVITY_KIND_MEMSET": (Kind.MEMSET, "globalPid", "0", _TRANSFER),
    "CUPTI_ACTIVITY_KIND_RUNTIME": (
        *(Kind.RUNTIME, "globalTid", "nameId"),
        {"correlation": "correlationId"},
    ),
    "MPI_P2P_EVENTS": (Kind.MPI, "globalTid", "textId", _MESSAGE),
    "MPI_COLLECTIVES_EVENTS": (Kind.MPI, "globalTid", "textId", {"bytes": "size"}),
    "MPI_START_WAIT_EVENTS": (Kind.MPI, "globalTid", "textId", {}),
    "MPI_OTHER_EVENTS": (Kind.MPI, "globalTid", "textId", {}),
    "NVTX_EVENTS": (Kind.ANNOTATION, "globalTid", f"coalesce(text, {_TEXT.format('textId')})", {}),
}
_MARK, _PUSHED, _STARTED = 34, 59, 60


class _Reader:
    def __init__(self, database: sqlite3.Connection, trace: Trace) -> None:
        self._database, self._trace = database, trace
        self._tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        self._labels: Index[tuple[Kind, Any]] = Index()
        self._threads: Index[int] = Index()
        self._first_devices: dict[int, int] = {}

    def rows(self, table: str, fields: str, rest: str = "") -> Iterator[Any]:
        if table in self._tables:
            yield from self._database.execute(f"SELECT {fields} FROM {table} {rest}")

    def read_events(self, table: str) -> None:
        if table not in self._tables:
            return
        kind, owner, name, others = _TABLES[table]
        present = {row[1] for row in self._database.execute(f"PRAGMA table_info({table})")}
        fields = {"start_ns": "start", "duration_ns": 'max("end" - start, 0)'}
        fields |= {column: field for column, field in others.items() if field in present}
        where = f"WHERE {owner} IS NOT NULL AND start IS NOT NULL"
        tidy: Callable[[Any], Any] = lambda key: key  # noqa: E731
        if kind == Kind.ANNOTATION:
            where += f" AND eventType IN ({_MARK}, {_PUSHED}, {_STARTED})"
            fields["duration_ns"] = f"iif(eventType = {_MARK}, 0, {fields['duration_ns']})"
            tidy = lambda text: (found := _EMITTED.split(text or "", 1))[0] + "\0" * len(found[1:])  # noqa: E731
        listed = ", ".join(f"coalesce({field}, {NULL})" for field in fields.values())
        cursor = self._database.execute(f"SELECT {owner}, {name}, {listed} FROM {table} {where}")
        while rows := cursor.fetchmany(_ROWS):
            owners, names, *numbers = zip(*rows, strict=True)
            events = {n: np.array(c, np.int64) for n, c in zip(fields, numbers, strict=True)}
            events["track"] = self._threads.of(owners)
            events["label"] = self._labels.of((kind, tidy(key)) for key in names)
            self._trace.add(events)
            if kind == Kind.KERNEL:
                self._first_devices |= dict(zip(owners, events["device"].tolist(), strict=True))

    def _text(self, key: object) -> str:
        found = self._database.execute(f"SELECT {_TEXT.format('?')}", [key]).fetchone()[0]
        return "" if found is None else str(found)

    def _label(self, kind: Kind, key: Any, by_pytorch: bool) -> Label:
        if kind == Kind.ANNOTATION:
            name = key.removesuffix("\0")
            if _NCCL.fullmatch(name) and not by_pytorch:
                return Label(name, Kind.COLLECTIVE)
            is_operator = name != key and (
                "::" in name.replace("FSDP::", "") or name.isidentifier()
            )
            return pytorch.host_label(name, Kind.OP if is_operator else kind)
        if kind in (Kind.MEMCPY, Kind.MEMSET):
            return Label(f"{kind.name.title()} {_COPIES.get(key, '')}".strip(), kind)
        if kind == Kind.MPI:
            return pytorch.host_label(self._text(key), kind)
        return Label(re.sub(r"_v\d{4,}$", "", self._text(key)), kind)

    def finish(self, path: Path) -> None:
        trace = self._trace
        by_pytorch = any(str(key).startswith("nccl:") for _, key in self._labels)
        trace.labels = [self._label(*key, by_pytorch) for key in self._labels]
        names = dict(self.rows("ThreadNames", f"globalTid, {_TEXT.format('nameId')}"))
        trace.tracks = [
            Track(t >> 24 & 0xFFFFFF, t & 0xFFFFFF, names.get(t) or "") for t in self._threads
        ]
        by_device = sorted(
            self._first_devices, key=lambda owner: (self._first_devices[owner], owner)
        )
        workers = by_device or sorted(self._threads)
        trace.ranks = {owner >> 24 & 0xFFFFFF: f"{path} {owner >> 24}" for owner in workers}
        trace.ranks |= {
            t >> 24 & 0xFFFFFF: rank for t, rank in self.rows("MPI_RANKS", "globalTid, rank")
        }
        trace.process_names = {pid: name or "" for pid, name in self.rows("PROCESSES", "pid, name")}
        for (trace.base_ns,) in self.rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs"):
            break
        for (trace.node,) in self.rows(
            "TARGET_INFO_SYSTEM_ENV", "value", "WHERE name = 'Hostname'"
        ):
            break
        for (trace.machine["accelerator"],) in self.rows("TARGET_INFO_GPU", "name"):
            break
        wanted = (
            "WHERE name = 'PROCESS_0:COMMAND' OR name GLOB 'PROCESS_0:ARGUMENT_*' ORDER BY rowid"
        )
        words = [str(word) for (word,) in self.rows("META_DATA_CAPTURE", "value", wanted)]
        trace.command = secrets.redact(words, {})


def read(paths: list[Path], trace: Trace, advance: Advance) -> str:
    [path] = paths
    try:
        # Immutable, so that SQLite writes nothing beside the user's file.
        with closing(
            sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)
        ) as database:
            database.text_factory = lambda text: text.decode(errors="replace")
            reader = _Reader(database, trace)
            if not any(reader.rows("StringIds", "1")):
                raise Unreadable(path, "it is an SQLite file, but not one from Nsight Systems")
            for done, table in enumerate(_TABLES, 1):
                reader.read_events(table)
                advance(done / len(_TABLES))
            reader.finish(path)
    except (sqlite3.Error, TypeError, ValueError) as error:
        raise Unreadable(path, f"its database is damaged ({error}). Export it again") from None
    return "nsys"

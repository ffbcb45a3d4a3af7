"""The stored tables. Every column is a 64-bit integer, and texts are ids into `names`."""

import glob
import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from numpy.typing import NDArray

from rungauge.run.records import ON_DEVICE, Kind

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Column = NDArray[np.int64]
Columns = dict[str, Column]

NULL = -1  # Stands for NULL in arrays and journals, as does a missing column.

EVENT = (
    *("id", "parent_gap", "process", "tid", "step", "kind", "phase", "name"),
    *("start_ns", "duration_ns", "child_ns", "inputs", "bytes"),
    *("process_group", "sequence", "peer", "device", "stream", "correlation", "called_from"),
)
# Events are kept in several tables, so that each sort of detail can be thinned by itself.
EVENT_TABLES = ("spans", "operators", "shaped", "device", "openmp", "io", "calls")
READINGS = ("samples", "native", "counts", "counters")
TABLES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(EVENT_TABLES, EVENT),
    "steps": (
        *("id", "process", "tid", "step", "source", "start_ns", "duration_ns"),
        *("operators", "shapes", "overhead_ns"),
    ),
    "samples": ("process", "tid", "step", "start_ns", "stack", "wall_ns", "cpu_ns", "gil_ns"),
    "native": ("process", "tid", "step", "start_ns", "stack", "cpu_ns"),
    "counts": ("process", "tid", "step", "start_ns", "stack", "name", "value"),
    "counters": ("process", "step", "start_ns", "name", "value", "device", "divisor"),
    "phases": ("process", "tid", "phase", "start_ns", "duration_ns"),
    "timers": ("process", "tid", "stack", "flat", "calls", "self_ns", "total_ns"),
    "stacks": ("stack", "depth", "name", "file", "line", "library"),
}


_HOMES = {Kind.OP: "operators", Kind.OPENMP: "openmp", Kind.IO: "io", Kind.FUNCTION: "calls"}
_HOMES |= dict.fromkeys(ON_DEVICE, "device")


def _homes(kinds: Column, shaped: Column | None, correlations: Column | None) -> Column:
    """Each event's table, by its place in EVENT_TABLES. Launches lie with what they launched."""
    found: Column = np.array([EVENT_TABLES.index(_HOMES.get(kind, "spans")) for kind in Kind])[
        kinds
    ]
    if shaped is not None:
        found[(kinds == Kind.OP) & (shaped != NULL)] = EVENT_TABLES.index("shaped")
    if correlations is not None:
        found[(kinds == Kind.RUNTIME) & (correlations != NULL)] = EVENT_TABLES.index("device")
    return found


def by_table(events: Columns, rows: NDArray[np.bool_]) -> Iterator[tuple[str, Columns]]:
    """The chosen events, as they are stored."""
    stored = {name: column for name, column in events.items() if name in EVENT}
    homes = _homes(events["kind"], events.get("shaped"), events.get("correlation"))
    for home in np.flatnonzero(np.bincount(homes[rows])):
        columns = take(stored, np.flatnonzero(rows & (homes == home)))
        yield EVENT_TABLES[home], {n: c for n, c in columns.items() if (c != NULL).any()}


def text_id(text: str) -> int:
    """Bit 62 is clear; the probe's ids have it set."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 2


def row_count(columns: Columns) -> int:
    return len(next(iter(columns.values()), ()))


def from_rows(names: Sequence[str], rows: Sequence[Sequence[int]]) -> Columns:
    matrix = np.array(rows, dtype=np.int64).reshape(len(rows), len(names))
    return dict(zip(names, matrix.T.copy(), strict=True))


def take(columns: Columns, rows: NDArray[np.bool_] | NDArray[np.intp]) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def distinct(values: Column) -> Column:
    """As np.unique, whose hashing takes fifty times longer on times that are nearly in order."""
    ordered = np.sort(values, kind="stable")
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))


def split(columns: Columns, by: str) -> dict[int, Columns]:
    """Rows that are sorted by a column, for each of its values."""
    firsts = np.flatnonzero(np.diff(columns[by], prepend=columns[by][:1] - 1))
    bounds = zip(columns[by][firsts].tolist(), firsts, [*firsts[1:], None], strict=False)
    return {value: {n: c[start:stop] for n, c in columns.items()} for value, start, stop in bounds}


def concatenate(pieces: Iterable[Columns]) -> Columns:
    pieces = [piece for piece in pieces if row_count(piece)]
    if len(pieces) == 1:
        return pieces[0]
    return {
        name: np.concatenate(
            [p[name] if name in p else np.full(row_count(p), NULL, np.int64) for p in pieces]
        )
        for name in dict.fromkeys(name for piece in pieces for name in piece)
    }


def pack(columns: Columns) -> dict[str, bytes]:
    return {name: column.astype("<i8", copy=False).tobytes() for name, column in columns.items()}


def unpack(packed: dict[str, bytes]) -> Columns:
    return {name: np.frombuffer(data, "<i8") for name, data in packed.items()}


def connect(**settings: str | int) -> "DuckDBPyConnection":
    import duckdb

    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": f"{tempfile.gettempdir()}/rungauge.{os.urandom(8).hex()}",
            **settings,
        }
    )


def select_arrays(database: "DuckDBPyConnection", alias: str, table: str, columns: Columns) -> str:
    """Registers the arrays, and returns SQL that reads those that are columns of the table."""
    database.register(alias, columns)
    fields = (f"nullif({name}, {NULL}) AS {name}" for name in TABLES[table] if name in columns)
    return f"SELECT {', '.join(fields)} FROM {alias}"


def select_nothing(table: str) -> str:
    return f"SELECT {', '.join(f'NULL::BIGINT AS {name}' for name in TABLES[table])} WHERE false"


def select_rows(rows: object, **types: str) -> str:
    """SQL for a small list of dicts, passed as one JSON literal so that texts stay texts."""
    shape = literal(msgspec.json.encode([types]).decode())
    document = literal(msgspec.json.encode(rows).decode())
    return f"SELECT unnest(from_json({document}, {shape}), recursive := true)"


def select_names(names: dict[int, str]) -> str:
    rows = [{"id": key, "text": text} for key, text in names.items()]
    return select_rows(rows, id="BIGINT", text="VARCHAR")


def select_files(paths: Iterable[object]) -> str:
    # Without these, `lr=0.1/` would add a column and `run[1]` would be a pattern.
    files = ", ".join(literal(glob.escape(str(path))) for path in paths)
    return f"FROM read_parquet([{files}], hive_partitioning = false, union_by_name = true)"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"

"""What a reader gathers from its files, in terms that no format owns."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from duckdb import DuckDBPyConnection

from rungauge.errors import RungaugeError
from rungauge.run import tables
from rungauge.run.records import Kind, Members, Phase
from rungauge.run.tables import NULL, Column, Columns

K = TypeVar("K", bound=Hashable)

Advance = Callable[[float], None]  # Hears what share of the work is done.

_BUFFERED = 25_000

# Readers give the first four. `label` and `track` are places in the trace's lists of those.
RAW = (
    *("track", "label", "start_ns", "duration_ns", "inputs", "called_from"),
    *("bytes", "process_group", "peer", "device", "stream", "correlation"),
)


class Unreadable(RungaugeError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"Cannot import {path}: {str(cause).rstrip('.')}.")


class Label(NamedTuple):
    """What an event's name says of it."""

    name: str
    kind: Kind | None  # None for what is not stored.
    phase: Phase | None = None
    file: str | None = None  # A function's.
    own_line: str | None = None  # Where a function of the user's is: `file:line`.


class Track(NamedTuple):
    """A thread, or with `device` a stream whose every event is the device's."""

    pid: int
    tid: int
    name: str = ""
    device: int = NULL


class Index(dict[K, int], Generic[K]):
    """Numbers keys in the order that they are first asked for."""

    def __missing__(self, key: K) -> int:
        return self.setdefault(key, len(self))

    def of(self, keys: Iterable[K]) -> Column:
        return np.fromiter(map(self.__getitem__, keys), np.int64)


class Trace:
    """Events wait in a database that spills to disk, so a trace may outgrow memory."""

    def __init__(self, database: DuckDBPyConnection) -> None:
        self.labels: list[Label] = []
        self.tracks: list[Track | None] = []
        #: By pid. A number is a stated rank; processes with the same text share an unknown one.
        self.ranks: dict[int, int | str] = {}
        self.process_names: dict[int, str] = {}
        self.names: dict[int, str] = {}
        self.node = ""
        self.machine: dict[str, str | int | None] = {}
        self.command: list[str] = []
        self.world_size: int | None = None
        self.groups: dict[int, Members] = {}
        self.base_ns = 0  # Unix time less the trace's own, if known.
        self.span_ns = 0  # For a profile, which has no events to tell how long it ran.
        self.cut = False
        self.warnings: list[str] = []
        self.readings: dict[str, list[Columns]] = defaultdict(list)  # Each with a `track`.
        self.stacks: list[tuple[int, ...]] = []
        self._stack_ids: set[int] = set()
        self._waiting: list[Columns] = []
        self.database = database
        database.execute(f"CREATE OR REPLACE TABLE raw ({', '.join(f'{c} BIGINT' for c in RAW)})")

    def text(self, text: str | None) -> int:
        if text is None:
            return NULL
        clean = text.encode(errors="replace").decode()
        self.names[key := tables.text_id(clean)] = clean
        return key

    def stack(self, frames: Iterable[tuple[str, str | None, int]]) -> int:
        """From names, files and lines, the innermost first."""
        rows = tuple((self.text(name), self.text(file), line) for name, file, line in frames)
        if (key := hash(rows) & (1 << 62) - 1) not in self._stack_ids:
            self._stack_ids.add(key)
            self.stacks += [(key, depth, *row, NULL) for depth, row in enumerate(rows)]
        return key

    def add(self, events: Columns) -> None:
        """An event that never ended has a NULL duration."""
        self._waiting.append(events)
        if sum(map(tables.row_count, self._waiting)) > _BUFFERED:
            self.flush()

    def flush(self) -> None:
        if events := tables.concatenate(self._waiting):
            self.database.register("piece", events)
            fields = ", ".join(name if name in events else str(NULL) for name in RAW)
            self.database.execute(f"INSERT INTO raw SELECT {fields} FROM piece")
            self.database.unregister("piece")
        self._waiting = []

    def add_counters(self, rows: list[tuple[int, int, str, float]], device: int = NULL) -> None:
        """From tracks, times, names and values."""
        if not (rows := [row for row in rows if abs(row[3]) < 1 << 62]):
            return
        tracks, times, names, values = zip(*rows, strict=True)
        ids = {name: self.text(name) for name in set(names)}
        numbers = np.array(values, float)
        exact = (numbers == numbers.round()) & (numbers >= 0) | (abs(numbers) > 1e12)
        divisors = np.where(exact, 1, 10**6)
        stored = (numbers * divisors).round().astype(np.int64)
        self.readings["counters"].append(
            {
                "track": np.array(tracks),
                "start_ns": np.array(times, np.int64),
                "name": np.array([ids[name] for name in names]),
                "value": np.where(stored == NULL, 0, stored),
                "divisor": divisors,
                "device": np.full(len(rows), device),
            }
        )

"""Opens a run: finished, killed or still being recorded. Reading changes nothing on disk."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from rungauge.errors import RungaugeError
from rungauge.run import folder, predictions, simulated
from rungauge.run.database import VIEWS, Database
from rungauge.run.records import PROFILE, Manifest, Recorder
from rungauge.run.share import Share, read_share
from rungauge.run.tables import NULL, Columns, literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

T = TypeVar("T")

# A recorder on another node is taken for dead after this long without an entry.
_SILENCE_NS = 60 * 10**9

# Says whether a share's recorder lives, if that can be known here; may add what a dead one left.
Inspector = Callable[[Share], bool | None]


class _Contents(NamedTuple):
    shares: list[Share]
    unstarted: int
    running: bool


class Run:
    """A run as it stood when it was first read."""

    def __init__(self, path: Path, inspect: Inspector = lambda share: None) -> None:
        self.path = path
        self.inspect = inspect
        self._lent: dict[str, Columns] = {}

    @cached_property
    def manifest(self) -> Manifest:
        return folder.read_manifest(self.path)

    @property
    def imported(self) -> bool:
        return self.manifest.source != PROFILE

    @cached_property
    def _contents(self) -> _Contents:
        job = self.manifest.job
        if not (folders := folder.recorder_folders(self.path, job)):
            raise folder.damaged(self.path, "it has no recorder folder")
        # A recorder that has written nothing yet is starting, or was killed as it did.
        shares = [read_share(f) for f in folders if not _is_starting(f)]
        running = [self._is_running(share) for share in shares]
        return _Contents(shares, len(folders) - len(shares), any(running))

    @property
    def shares(self) -> list[Share]:
        return self._contents.shares

    @cached_property
    def database(self) -> Database:
        import duckdb

        if self.manifest.source == predictions.SOURCE:
            # Its tables are made only for those who read them, so predicting needs no DuckDB.
            [(recorder, forecast)] = Run(self.path).documents(predictions.Forecast)
            self.shares[0].absorb(simulated.entry(forecast.timeline, recorder.status))
        try:
            return Database(self.shares, self.imported)
        except duckdb.Error as error:
            if self._parts_moved():
                del self._contents
                return self.database
            raise folder.damaged(self.path, str(error).splitlines()[0]) from None

    @property
    def running(self) -> bool:
        """Whether the job is still being recorded."""
        return self._contents.running

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    def _is_running(self, share: Share) -> bool:
        recorder = share.recorder
        if recorder.status.finished:
            return False
        if (alive := self.inspect(share)) is not None:
            return alive
        if recorder.task is None:
            return False  # An agent is killed with the job; its task speaks for it.
        return time.time_ns() - recorder.status.time_ns - recorder.wall_offset_ns < _SILENCE_NS

    @property
    def recorders(self) -> list[Recorder]:
        return [share.recorder for share in self.shares]

    def documents(self, shape: type[T]) -> list[tuple[Recorder, T]]:
        """What `documents.store` wrote, for each share."""
        found = []
        for share in self.shares:
            file = share.folder / folder.DOCUMENT
            try:
                found.append((share.recorder, self._decode(file.read_bytes(), shape)))
            except OSError as error:
                raise folder.damaged(file, error.strerror) from None
            except ValueError as error:
                raise folder.damaged(file, error) from None
        return found

    def _decode(self, content: bytes, shape: type[T]) -> T:
        return msgspec.json.decode(content, type=shape)

    @property
    def _tasks(self) -> list[Recorder]:
        return [recorder for recorder in self.recorders if recorder.task is not None]

    @property
    def missing_tasks(self) -> int:
        return max(0, (self.manifest.tasks or 0) - len({r.task for r in self._tasks}))

    @property
    def complete(self) -> bool:
        """Whether the job ended by itself and every task's recording was stored to its end."""
        whole = all(r.status.finished for r in self._tasks)
        cut = any(r.status.interrupted for r in self.recorders)
        return whole and not (cut or self._contents.unstarted or self.missing_tasks)

    @property
    def exit_code(self) -> int | None:
        """The first failure among the tasks; 128 + N after signal N; None while unknown."""
        latest = max((recorder.restart for recorder in self._tasks), default=0)
        codes = [r.status.exit_code for r in self._tasks if r.restart == latest]
        return next((c for c in codes if c), None if None in codes or not codes else 0)

    @property
    def end_ns(self) -> int:
        """The last moment that the run covers."""
        ends = (
            (s.recorder.status.until_ns or s.recorder.status.time_ns) + self.database.offset_ns(s)
            for s in self.shares
        )
        return max(ends, default=0)

    def holds(self, table: str) -> bool:
        """Whether a stored table has rows, which is much quicker to ask here than in SQL."""
        return any(
            share.fresh.get(table) or any(part.table == table for part in share.recorder.parts)
            for share in self.shares
        ) or (table == "spans" and any(share.unfinished for share in self.shares))

    def lend(self, columns: Columns) -> str:
        """The name under which SQL can read these arrays."""
        self._lent[name := f"_lent{len(self._lent)}"] = columns
        self.database.connection.register(name, columns)
        return name

    def add_view(self, name: str, rows: Sequence[object]) -> None:
        """Lets SQL read these documents, with a column for each field."""
        connection, text = self.database.connection, msgspec.json.encode(rows).decode()
        [(shape,)] = connection.execute("SELECT json_structure(?)", [text]).fetchall()
        parsed = f"from_json({literal(text)}, {literal(shape.replace('NULL', 'DOUBLE'))})"
        connection.execute(
            f"CREATE OR REPLACE VIEW {name} AS SELECT row.* FROM (SELECT unnest({parsed}) AS row)"
        )

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[dict[str, Any]]:
        """Runs DuckDB SQL over the run's views, and returns a dict a row."""
        names, rows = self.rows(sql, parameters)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def rows(
        self, sql: str, parameters: Sequence[object] = ()
    ) -> tuple[list[str], list[tuple[Any, ...]]]:
        """Column names, made distinct, and rows."""

        def fetch(result: "DuckDBPyConnection") -> tuple[list[str], list[tuple[Any, ...]]]:
            names: list[str] = []
            for name, *_ in result.description or ():
                names.append(name if name not in names else f"{name}_{len(names)}")
            return names, result.fetchall()

        return self._execute(sql, parameters, fetch)

    def columns(self, sql: str, parameters: Sequence[object] = ()) -> Columns:
        """Integer columns as arrays, with -1 for NULL."""
        found = self._execute(sql, parameters, lambda result: result.fetchnumpy())
        return {name: np.ma.filled(column.astype(np.int64), NULL) for name, column in found.items()}

    def _execute(
        self, sql: str, parameters: Sequence[object], fetch: Callable[["DuckDBPyConnection"], T]
    ) -> T:
        import duckdb

        try:
            if not self.database.connection.extract_statements(sql):
                raise RungaugeError("The query is empty. Try: SELECT * FROM events LIMIT 10")
            return fetch(self.database.connection.execute(sql, parameters))
        except duckdb.Error as error:
            if self._parts_moved():
                del self._contents, self.database
                for name, columns in self._lent.items():
                    self.database.connection.register(name, columns)
                return self._execute(sql, parameters, fetch)
            raise RungaugeError(
                f"The query failed. {str(error).strip()}\n"
                f"The views are {', '.join(VIEWS)}; `DESCRIBE events` lists columns."
            ) from None

    def _parts(self) -> list[Path]:
        return [s.folder / part.file for s in self.shares for part in s.recorder.parts]

    def _parts_moved(self) -> bool:
        """A live recorder merges and thins its parts."""
        return not all(path.exists() for path in self._parts())


def _is_starting(recorder: Path) -> bool:
    return {file.name for file in recorder.glob("[!.]*")} <= {"journal-0", folder.DOCUMENT}

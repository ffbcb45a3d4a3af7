"""Writes one recorder's share: appends to the journal, seals it into Parquet, thins old detail."""

import errno
import os
import zlib
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rungauge.run import journal, tables
from rungauge.run.folder import RECORDER, draft_of, write_json
from rungauge.run.records import Entry, Part
from rungauge.run.share import Share

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

THINNABLE = (*tables.EVENT_TABLES, *tables.READINGS)

_LARGEST_JOURNAL = 32 << 20
_LARGEST_ENTRY = 8 << 20  # One that is worth a part of its own skips the journal.
_SMALL_PARTS = 8  # This many of one table are merged, to spare the file system.
_LARGEST_RESERVE = 256 << 20

# Version 2 brings delta encoding, which suits times and ids.
_PARQUET = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, PARQUET_VERSION v2"


class Writer:
    """Raises OSError when the disk fails. What was stored until then stays readable."""

    def __init__(
        self, share: Share, max_bytes: int, database: "DuckDBPyConnection | None" = None
    ) -> None:
        if database:
            self._database = database
        self._share = share
        self._recorder = share.recorder
        self._journal_bytes = 0
        self._journal_limit = min(_LARGEST_JOURNAL, max_bytes // 4)
        self._parts_limit = max_bytes - self._journal_limit
        self._small = min(1 << 19, max_bytes // 64)
        self._serial = max(
            (int(p.file[:-8].split("-")[1]) for p in self._recorder.parts), default=0
        )

    @cached_property
    def _database(self) -> "DuckDBPyConnection":
        return tables.connect(threads=1)

    def append(self, entry: Entry) -> None:
        size = sum(len(column) for table in entry.tables.values() for column in table.values())
        self._keep_reserve(size)
        overflows = self._journal_bytes + size > self._journal_limit
        if entry.status.finished or overflows or size > _LARGEST_ENTRY:
            self._share.absorb(entry)
            self.seal()
            return
        with self._share.journal_path.open("ab") as file:
            self._journal_bytes += file.write(journal.frame(entry))
        self._share.absorb(entry)

    def _keep_reserve(self, size: int) -> None:
        """The last of the disk is the job's, for its checkpoints."""
        disk = os.statvfs(self._share.folder)
        reserve = min(_LARGEST_RESERVE, disk.f_blocks * disk.f_frsize // 20)
        if disk.f_blocks and disk.f_bavail * disk.f_frsize < reserve + size:
            raise OSError(errno.ENOSPC, "the disk is nearly full")

    def seal(self) -> None:
        """Files appear first and vanish last; renaming recorder.json is what changes the run."""
        share, recorder = self._share, self._recorder
        before = {share.journal_path, *(share.folder / part.file for part in recorder.parts)}
        finished = recorder.status.finished
        if finished:
            share.fresh["spans"].append(share.unfinished)
        for table, pieces in share.fresh.items():
            if tables.row_count(columns := tables.concatenate(pieces)):
                last_ns = int(columns["start_ns"].max()) if "start_ns" in columns else 0
                query = tables.select_arrays(self._database, "fresh", table, columns)
                recorder.parts.append(self._write(table, query, last_ns))
                self._database.unregister("fresh")
        if share.names:
            recorder.parts.append(self._write("names", tables.select_names(share.names), 0))
        share.fresh.clear()
        share.names.clear()
        for tidy in (self._merge, self._thin):
            before |= {share.folder / part.file for part in recorder.parts}
            tidy()
        recorder.journal += 1
        if not finished:
            opening = Entry(status=recorder.status, unfinished=tables.pack(share.unfinished))
            self._journal_bytes = share.journal_path.write_bytes(journal.frame(opening))
        write_json(share.folder / RECORDER, recorder)
        for path in before - {share.folder / part.file for part in recorder.parts}:
            path.unlink(missing_ok=True)

    def _write(self, table: str, query: str, last_ns: int) -> Part:
        import duckdb

        self._serial += 1
        path: Path = self._share.folder / f"{table}-{self._serial}.parquet"
        draft = draft_of(path).absolute()
        try:
            self._database.execute(f"COPY ({query}) TO {tables.literal(str(draft))} ({_PARQUET})")
            draft.replace(path)
        except duckdb.IOException as error:
            raise OSError(errno.EIO, str(error).rpartition(": ")[2]) from error
        finally:
            draft.unlink(missing_ok=True)
        content = path.read_bytes()
        return Part(table, path.name, len(content), zlib.crc32(content), last_ns)

    def _merge(self) -> None:
        parts = self._recorder.parts
        for table in {part.table for part in parts}:
            own = [part for part in parts if part.table == table]
            small = own[-_SMALL_PARTS:]
            if len(small) == _SMALL_PARTS and all(part.bytes < self._small for part in small):
                query = tables.select_files(self._share.folder.absolute() / p.file for p in small)
                merged = self._write(table, query, max(part.last_ns for part in small))
                parts[:] = [*(part for part in parts if part not in small), merged]

    def _thin(self) -> None:
        """Drops the oldest part of the largest sort of detail until the share fits."""
        parts, thinned = self._recorder.parts, self._recorder.thinned_until_ns
        while sum(part.bytes for part in parts) > self._parts_limit:
            sizes: Counter[str] = Counter()
            for part in parts:
                if part.table in THINNABLE:
                    sizes[part.table] += part.bytes
            if not sizes:
                return
            [(table, _)] = sizes.most_common(1)
            oldest = next(part for part in parts if part.table == table)
            parts.remove(oldest)
            thinned[table] = max(thinned.get(table, 0), oldest.last_ns)

"""Empties a spool into journal entries, for the recorder and for whoever comes after its death."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np

from rungauge.probe import wire
from rungauge.profiling.decoder import Batch, Decoder
from rungauge.profiling.ledger import Ledger
from rungauge.profiling.native.spaces import Files
from rungauge.profiling.native.symbols import demangle
from rungauge.profiling.rings import Origin, Records, Rings
from rungauge.run import ranks, tables
from rungauge.run.records import Entry, Status
from rungauge.run.tables import NULL, Columns

# Samples and other processes' events reach us at most this late, and need their steps then.
_STEP_MEMORY_NS = 15 * 10**9

_CODE = re.compile(wire.CODE.join(("", r"(\w+)", "([0-9a-f]+)", "(.*)")), re.DOTALL)


class Checkpoint(msgspec.Struct):
    """Where the collector stood after one entry."""

    version: int = wire.VERSION
    positions: dict[str, int] = {}
    decoder: Decoder = msgspec.field(default_factory=Decoder)


def checkpoint_path(spool: Path, entry: int) -> Path:
    return spool / f"checkpoint-{entry}"


class Collector:
    def __init__(self, spool: Path, ledger: Ledger, start: Checkpoint, *, writable: bool) -> None:
        self.rings = Rings(spool, start.positions, writable)
        self._spool, self._ledger, self._decoder = spool, ledger, start.decoder
        self._keys: dict[Origin, int] = {}
        self._ended: set[int] = set()
        self.files = Files()
        self.pid_of: Callable[[int], int] = lambda process: 0  # As we see it, while it runs.

    def scan(self, on_process: Callable[[int, Origin], None] = lambda key, origin: None) -> None:
        ledger = self._ledger
        for ring in self.rings.scan():
            origin = ring.origin
            key = self._keys[origin] = ledger.enter(origin.namespace, origin.pid, origin.started)
            on_process(key, origin)
            if ledger.processes[key].parent is None:
                ledger.update(key, parent=ledger.find(origin.namespace, origin.parent))

    @property
    def stepping(self) -> set[int]:
        return {key for key, memory in self._decoder.processes.items() if memory.source}

    def collect(self, status: Status, observed: dict[str, Columns], names: dict[int, str]) -> Entry:
        """Everything new, joined with what the watcher `observed`."""
        batch = Batch()
        known = {self._keys[ring.origin] for ring in self.rings.open.values()}
        self._ended = {key for key in known if self._ledger.processes[key].ended}
        threads: dict[int, list[tuple[int, Records]]] = defaultdict(list)
        for origin, records in self.rings.read():
            threads[self._keys[origin]].append((origin.tid, records))
        for process, chunks in threads.items():
            self._decoder.decode(process, chunks, batch)
            names |= {key: self._readable(process, text) for key, text in batch.names.items()}
            batch.names.clear()
        for process, note in batch.notes:
            self._ledger.hear(process, note)
        self._ended -= {self._keys[r.origin] for r in self.rings.open.values() if r.unread}
        for table, columns in observed.items():
            batch.tables[table].append(columns)
        for table in (*tables.EVENT_TABLES, *tables.READINGS):
            for piece in batch.tables[table]:
                self._number(piece)
        self._forget(batch, status.time_ns)
        if self._ledger.limited and self.stepping <= self._ledger.limited.keys():
            status.until_ns = max(self._ledger.limited.values())
        found = {t: _within(tables.concatenate(p), status) for t, p in batch.tables.items()}
        processes, groups = self._ledger.take_changes()
        return Entry(
            status=status,
            tables={t: tables.pack(c) for t, c in found.items() if tables.row_count(c)},
            unfinished=tables.pack(self._decoder.unfinished() if status.since_ns else {}),
            names=names,
            processes=processes,
            groups=groups,
        )

    def _readable(self, process: int, text: str) -> str:
        """Probes name kernels by their symbols, and OpenMP regions by their addresses."""
        if text.startswith("_Z"):
            return demangle(text)
        if found := _CODE.fullmatch(text):
            symbols = self.files.named(self.pid_of(process), found[3])
            return f"{found[1]} {symbols.region_function(int(found[2], 16))}"
        return text

    def _number(self, rows: Columns) -> None:
        """Gives rows the step in which they began: their process's, or its nearest ancestor's."""
        if not tables.row_count(rows):
            return
        steps = rows.get("step", np.full(tables.row_count(rows), NULL)).copy()
        for process in np.unique(rows["process"]).tolist():
            family = (p.key for p in ranks.lineage(self._ledger.processes, process))
            memories = (self._decoder.processes.get(key) for key in family)
            if memory := next((m for m in memories if m and m.step_ends), None):
                own = (rows["process"] == process) & (steps == NULL)
                numbers = np.array([*memory.step_numbers, memory.step_numbers[-1] + 1])
                steps[own] = numbers[
                    np.searchsorted(memory.step_ends, rows["start_ns"][own], "right")
                ]
        rows["step"] = steps

    def _forget(self, batch: Batch, now: int) -> None:
        for memory in self._decoder.processes.values():
            if memory.open:
                self._number(unfinished := tables.unpack(memory.open))
                memory.open = tables.pack(unfinished)
        for memory in self._decoder.processes.values():
            if memory.step_ends:
                horizon = min(now, memory.step_ends[-1]) - _STEP_MEMORY_NS
                old = max(0, int(np.searchsorted(memory.step_ends, horizon)) - 1)
                del memory.step_ends[:old], memory.step_numbers[:old]
        for process in self._ended:
            self._decoder.retire(process, batch)

    def save(self, entry: int) -> None:
        """Called before the entry is stored, so that a checkpoint matches whichever is the last."""
        checkpoint = Checkpoint(positions=self.rings.positions(), decoder=self._decoder)
        checkpoint_path(self._spool, entry).write_bytes(msgspec.msgpack.encode(checkpoint))

    def release(self, entry: int) -> int:
        """Called once the entry is stored. Returns the bytes of the rings that it removed."""
        checkpoint_path(self._spool, entry - 1).unlink(missing_ok=True)
        freed = 0
        for ring in list(self.rings.open.values()):
            ring.release()
            if (ring.closed or self._keys[ring.origin] in self._ended) and not ring.unread:
                self.rings.remove(ring)
                freed += ring.bytes
        self._keys = {ring.origin: self._keys[ring.origin] for ring in self.rings.open.values()}
        return freed


def _within(rows: Columns, status: Status) -> Columns:
    """Probes count collectives during a delay, and the sampler hears late of a step limit."""
    if "stack" in rows and "start_ns" in rows and status.until_ns:
        return tables.take(rows, rows["start_ns"] <= status.until_ns)
    if "kind" not in rows:
        return rows
    if status.since_ns is None:
        return {}
    ends = rows["start_ns"] + rows.get("duration_ns", NULL)
    early = (ends < status.since_ns) & (ends >= rows["start_ns"])
    return tables.take(rows, ~early) if early.any() else rows

"""Lays a run's shares out as one DuckDB database."""

from importlib import resources
from string import Template
from typing import TYPE_CHECKING, Any

import numpy as np

from rungauge.run import clocks, ranks, tables
from rungauge.run.records import Kind, Phase, StepSource
from rungauge.run.share import Share

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

VIEWS = (
    *("events", "steps", "functions", "samples", "frames", "counters", "counts"),
    *("function_counts", "step_counts", "files", "messages", "processes"),
)

_IDS_PER_SHARE = 1 << 40

_COUNTS = ("cycles", "instructions", "cache-misses", "branch-misses", "page-faults")

_STEP_BOUNDS = """
SELECT process, source, min(step) AS first_step, min(start_ns) AS first_start_ns,
       min(start_ns + duration_ns) AS first_end_ns,
       min(start_ns + duration_ns, 2)[-1] AS settled_ns, max(start_ns + duration_ns) AS last_step_ns
FROM stored_steps GROUP BY process, source
QUALIFY source = max(source) OVER (PARTITION BY process)
"""


class Database:
    def __init__(self, shares: list[Share], imported: bool) -> None:
        self.connection: DuckDBPyConnection = tables.connect()
        self._shares = shares
        self.processes = {k: p for share in shares for k, p in share.recorder.processes.items()}
        for table in (*tables.TABLES, "names"):
            self.connection.execute(f"CREATE VIEW stored_{table} AS {self._stored(table)}")
        self.connection.execute(f"CREATE TABLE _bounds AS {_STEP_BOUNDS}")
        stepping = self.connection.execute("SELECT process FROM _bounds").fetchall()
        self._stepping = {key for (key,) in stepping if self._has_own_steps(key)}
        self.ranks = ranks.assign(self.processes, self._stepping)
        self.nodes = sorted({share.recorder.node for share in shares})
        self.corrections = self._align() if len(self.nodes) > 1 else {}
        self._origin = min((s.recorder.started_ns + self._shift(s) for s in shares), default=0)
        self._create_processes()
        views = resources.files(__package__).joinpath("views.sql").read_text("utf-8")
        labels = {"KINDS": Kind, "PHASES": Phase, "SOURCES": StepSource}
        lists = {key: f"({[m.name.lower() for m in members]})" for key, members in labels.items()}
        counts = (
            f"(sum(value) FILTER (counter = '{n}'))::BIGINT AS {n.replace('-', '_')}"
            for n in _COUNTS
        )
        lists |= {"COUNTS": ", ".join(counts), "IMPORTED": str(imported)}
        self.connection.execute(Template(views).substitute(lists))

    def _has_own_steps(self, key: int) -> bool:
        return key in self.processes and not self.processes[key].loader

    def _stored(self, table: str) -> str:
        files = [
            share.folder.absolute() / part.file
            for share in self._shares
            for part in share.recorder.parts
            if part.table == table
        ]
        if table == "names":
            sources = [
                tables.select_names({k: t for s in self._shares for k, t in s.names.items()})
            ]
        else:
            sources = [tables.select_nothing(table)]
            pieces = [piece for share in self._shares for piece in share.fresh.get(table, ())]
            if table == "spans":
                pieces += [share.unfinished for share in self._shares]
            if fresh := tables.concatenate(pieces):
                sources.append(
                    tables.select_arrays(self.connection, f"_fresh_{table}", table, fresh)
                )
        if files:
            sources.append(tables.select_files(files))
        return " UNION ALL BY NAME ".join(sources)

    def _wall_offset(self, node: str) -> int:
        """Recorders of one node and boot share a clock, so they must share its offset too."""
        return next(s.recorder.wall_offset_ns for s in self._shares if s.recorder.node == node)

    def _shift(self, share: Share) -> int:
        recorder = share.recorder
        shared = self._wall_offset(recorder.node)
        same_boot = recorder.owner is not None and abs(shared - recorder.wall_offset_ns) < 10**9
        offset = shared if same_boot else recorder.wall_offset_ns
        return offset + self.corrections.get(recorder.node, 0)

    def offset_ns(self, share: Share) -> int:
        """From the share's clock to the run's, which starts at zero."""
        return self._shift(share) - self._origin

    def _align(self) -> dict[str, int]:
        self.corrections = {}
        rows = [
            {"process": key, "node": self.nodes.index(r.node), "shift": shift, "restart": r.restart}
            for share in self._shares
            for r, shift in [(share.recorder, self._shift(share))]
            for key in r.processes
        ]
        places = tables.select_rows(
            rows, process="BIGINT", node="INT", shift="BIGINT", restart="INT"
        )
        found = self.connection.execute(
            f"""
            SELECT node, (hash(restart, process_group, sequence) >> 1)::BIGINT AS call,
                   max(start_ns + shift) AS entered, min(start_ns + duration_ns + shift) AS left
            FROM stored_spans JOIN ({places}) USING (process)
            WHERE duration_ns IS NOT NULL AND sequence IS NOT NULL
              AND name IN (SELECT id FROM stored_names WHERE regexp_full_match(text, ?))
            GROUP BY ALL HAVING max(start_ns + shift) <= min(start_ns + duration_ns + shift)
            ORDER BY node
            """,
            [clocks.BLOCKING],
        ).fetchnumpy()
        by_node = tables.split({name: np.asarray(c, np.int64) for name, c in found.items()}, "node")
        calls = {self.nodes[i]: (c["call"], c["entered"], c["left"]) for i, c in by_node.items()}
        return clocks.align(calls)

    def _create_processes(self) -> None:
        rows: dict[int, dict[str, Any]] = {}
        for ordinal, share in enumerate(self._shares):
            thinned = share.recorder.thinned_until_ns
            for key, process in share.recorder.processes.items():
                family = list(ranks.lineage(self.processes, key))
                rows[key] = {
                    "process": key,
                    "parent": process.parent,
                    "stepper": next((p.key for p in family if p.key in self._stepping), None),
                    "rank": self.ranks[key],
                    "pid": process.pid,
                    "node": share.recorder.node,
                    "role": self._role(key, any(p.loader for p in family)),
                    "name": process.name,
                    "python": process.python,
                    "torch": process.torch,
                    "id_base": ordinal * _IDS_PER_SHARE,
                    "offset_ns": self.offset_ns(share),
                    **{f"{t}_from_ns": thinned.get(t, 0) for t in tables.EVENT_TABLES},
                }
        numbers = ("process", "parent", "stepper", "rank", "pid", "id_base", "offset_ns")
        types = dict.fromkeys((*numbers, *(f"{t}_from_ns" for t in tables.EVENT_TABLES)), "BIGINT")
        types |= dict.fromkeys(("node", "role", "name", "python", "torch"), "VARCHAR")
        self.connection.execute(
            f"""
            CREATE TABLE _process AS SELECT p.*, b.* EXCLUDE (process)
            FROM ({tables.select_rows(list(rows.values()), **types)}) p
            LEFT JOIN _bounds b ON b.process = p.stepper
            """
        )

    def _role(self, key: int, loader: bool) -> str:
        if self.ranks[key] is None:
            return "launcher"
        return "loader" if loader else "main" if key in self._stepping else "process"

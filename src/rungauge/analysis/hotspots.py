"""The Python functions, operators and kernels that take the most time."""

from msgspec import Struct

from rungauge.analysis import steps
from rungauge.analysis.breakdown import Breakdown
from rungauge.analysis.sources import LIBRARY
from rungauge.analysis.steps import Series
from rungauge.run import tables
from rungauge.run.reader import Run
from rungauge.run.records import Kind


class Function(Struct):
    """Its own time, without its callees', summed over ranks."""

    name: str
    file: str
    line: int | None  # Its hottest.
    called_from: str | None  # For a library function: the user's line that leads to it most.
    loader: bool
    self_s: float
    cpu_s: float | None
    gil_s: float | None


class Operator(Struct):
    """Per step and rank where the job has steps; otherwise in all that was recorded."""

    name: str
    calls: float
    self_s: float
    total_s: float


class Kernel(Struct):
    """A kernel or a transfer: per traced step and rank, or else per rank."""

    name: str
    kind: str
    calls: float
    total_s: float
    bytes: float | None
    operator: str | None  # The one that launches it most.


def _first_steady(all_series: list[Series]) -> str:
    rows = [
        {"process": s.process, "steady_from": int(s.steps["step"][s.steady][0])} for s in all_series
    ]
    return tables.select_rows(rows, process="BIGINT", steady_from="BIGINT")


def _imported_functions(run: Run, limit: int) -> list[Function]:
    """A trace times every call, and on a thread that only waits that tells nothing."""
    rows = run.query(
        """SELECT name, file, NULL AS line, mode(called_from) AS called_from, false AS loader,
                  sum(self_ns) / 1e9 AS self_s, NULL AS cpu_s, NULL AS gil_s
           FROM (
               SELECT name, inputs AS file, called_from, self_ns FROM _calls
               WHERE (process, tid) IN (SELECT process, tid FROM steps) OR NOT EXISTS (FROM steps)
               UNION ALL SELECT name, file, NULL, self_ns FROM _timers WHERE flat = 1
           ) GROUP BY name, file HAVING self_s > 0 ORDER BY self_s DESC, name LIMIT ?""",
        [limit],
    )
    return [Function(**row) for row in rows]


def functions(run: Run, all_series: list[Series], limit: int) -> list[Function]:
    """Waiting counts on a rank's main thread, where it delays the job, and not on the others."""
    if run.imported:
        return _imported_functions(run, limit)
    rows = run.query(
        f"""
        WITH weights AS (
            SELECT stack, role = 'loader' AS loader, sum(cpu_ns) AS cpu, sum(gil_ns) AS gil,
                   sum(if(tid = p.pid AND (role = 'main' OR NOT $1), wall_ns, cpu_ns)) AS busy
            FROM _samples s JOIN _process p USING (process)
            LEFT JOIN ({_first_steady(all_series)}) f ON f.process = p.stepper
            WHERE s.rank IS NOT NULL AND (NOT $1 OR s.step >= f.steady_from)
            GROUP BY ALL
        ), places AS (
            SELECT stack, arg_min(name, depth) AS name, arg_min(file, depth) AS file,
                   arg_min(line, depth) AS line,
                   arg_min(CASE WHEN depth > 0 THEN file || ':' || line ELSE '' END, depth)
                       FILTER (NOT regexp_matches(file, $2)) AS called_from
            FROM frames GROUP BY stack
        ), lines AS (
            SELECT name, file, line, called_from, loader,
                   sum(busy) AS busy, sum(cpu) AS cpu, sum(gil) AS gil
            FROM weights JOIN places USING (stack) GROUP BY ALL
        )
        SELECT name, file, arg_max(line, busy) AS line,
               nullif(arg_max_null(called_from, busy), '') AS called_from, loader,
               sum(busy) / 1e9 AS self_s, sum(cpu) / 1e9 AS cpu_s, sum(gil) / 1e9 AS gil_s
        FROM lines GROUP BY name, file, loader HAVING self_s > 0 ORDER BY self_s DESC, name LIMIT $3
        """,
        [bool(all_series), LIBRARY, limit],
    )
    return [Function(**row) for row in rows]


def operators(run: Run, all_series: list[Series], limit: int) -> tuple[list[Operator], bool]:
    """The hottest, and whether their figures are per step."""
    masks = [(own, own.best_of(own.steps["has_operators"] == 1)) for own in all_series]
    within, count = steps.chosen(run, masks)
    rows = run.query(
        f"""SELECT text AS name, calls, self_s, total_s FROM (
                SELECT e.name AS id, count(*) / $1 AS calls, sum(duration_ns) / $1 / 1e9 AS total_s,
                       sum(greatest(duration_ns - child_ns, 0)) / $1 / 1e9 AS self_s
                FROM (FROM stored_operators UNION ALL BY NAME FROM stored_shaped) e
                {_in_steps(within) if count else ""} WHERE duration_ns IS NOT NULL GROUP BY 1
            ) JOIN _name USING (id) ORDER BY self_s DESC, name LIMIT $2""",
        [count or 1, limit],
    )
    return [Operator(**row) for row in rows], bool(count)


def _in_steps(chosen: str) -> str:
    """Quicker than the views, which look up every event's texts."""
    return f"""JOIN _process p USING (process) SEMI JOIN {chosen} c
               ON c.process = e.process AND c.step = _step_at(p, e.start_ns, e.step)"""


def kernels(run: Run, breakdowns: list[Breakdown], limit: int) -> tuple[list[Kernel], bool]:
    """The longest, and whether their figures are per step."""
    if not run.holds("device"):
        return [], False
    masks = [(p.series, p.split.mask) for p in breakdowns if p.series and p.traced.any()]
    within, count = steps.chosen(run, masks)
    rows = run.query(
        f"""WITH launches AS (
                SELECT process, correlation, min(id - parent_gap) AS parent FROM stored_device e
                {_in_steps(within) if count else ""} WHERE kind = {Kind.RUNTIME:d} GROUP BY ALL
            ), owners AS (
                SELECT a.name, kind, parent, process, count(*) AS calls, sum(duration_ns) AS total,
                       sum(bytes) AS bytes
                FROM stored_device a {"" if count else "LEFT"} JOIN launches USING (process,
                    correlation)
                WHERE kind <> {Kind.RUNTIME:d} AND duration_ns IS NOT NULL GROUP BY ALL
            ), named AS (
                SELECT a.name, a.kind, o.name AS owner, sum(calls) AS calls, sum(total) AS total,
                       sum(a.bytes) AS bytes
                FROM owners a LEFT JOIN (FROM stored_operators UNION ALL BY NAME
                FROM stored_shaped) o
                ON o.process = a.process AND o.id = a.parent GROUP BY ALL
            )
            SELECT n.text AS name, any_value(kind) AS kind, sum(calls) / $1 AS calls,
                   sum(total) / $1 / 1e9 AS total_s, sum(bytes) / $1 AS bytes,
                   arg_max(o.text, (total, o.text)) AS operator
            FROM named JOIN _name n ON n.id = name LEFT JOIN _name o ON o.id = owner
            GROUP BY n.text ORDER BY total_s DESC, name LIMIT $2""",
        [count or len({part.rank for part in breakdowns if part.work}) or 1, limit],
    )
    return [Kernel(kind=Kind(row.pop("kind")).name.lower(), **row) for row in rows], bool(count)

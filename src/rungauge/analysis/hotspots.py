"""The Python functions, operators and collectives that take the most time."""

from msgspec import Struct

from rungauge.analysis.steps import Series
from rungauge.run import tables
from rungauge.run.reader import Run

# Installed packages, the standard library, and code that has no file.
LIBRARY = (
    r"/(site|dist)-packages/|/lib(64)?/python3[^/]*/|^<frozen |/torchinductor_[^/]*/|/bin/torchrun$"
)


class Function(Struct):
    """Its own time, without its callees', summed over ranks."""

    name: str
    file: str
    line: int  # Its hottest.
    called_from: str | None  # For a library function: the user's line that leads to it most.
    loader: bool
    self_s: float
    cpu_s: float
    gil_s: float | None


class Operator(Struct):
    """Per step and rank where the job has steps; otherwise in all that was recorded."""

    name: str
    calls: float
    self_s: float
    total_s: float


class Collective(Struct):
    """Per step and rank where the job has steps; otherwise in all."""

    name: str
    calls: float
    bytes: float | None
    total_s: float | None


def _first_steady(all_series: list[Series]) -> str:
    rows = [
        {"process": s.process, "steady_from": int(s.steps["step"][s.steady][0])} for s in all_series
    ]
    return tables.select_rows(rows, process="BIGINT", steady_from="BIGINT")


def functions(run: Run, all_series: list[Series], limit: int) -> list[Function]:
    """Waiting counts on a rank's main thread, where it delays the job, and not on the others."""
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


def _steps_with_operators(all_series: list[Series]) -> list[dict[str, int]]:
    """Steady steps if there are any, and not the one slowed by shapes if there is another."""
    chosen = []
    for own in all_series:
        whole, plain = own.steps["has_operators"] == 1, own.steps["has_shapes"] == 0
        preferences = (whole & own.steady & plain, whole & own.steady, whole)
        best = next((mask for mask in preferences if mask.any()), whole)
        chosen += [{"process": own.process, "step": s} for s in own.steps["step"][best].tolist()]
    return chosen


def operators(run: Run, all_series: list[Series], limit: int) -> tuple[list[Operator], bool]:
    """The hottest, and whether their figures are per step."""
    steps = _steps_with_operators(all_series)
    within = tables.select_rows(steps, process="BIGINT", step="BIGINT")
    rows = run.query(
        f"""SELECT name, count(*) / $1 AS calls, sum(self_ns) / $1 / 1e9 AS self_s,
                   sum(duration_ns) / $1 / 1e9 AS total_s
            FROM _operators {f"SEMI JOIN ({within}) USING (process, step)" if steps else ""}
            WHERE duration_ns IS NOT NULL GROUP BY name ORDER BY self_s DESC, name LIMIT $2""",
        [len(steps) or 1, limit],
    )
    return [Operator(**row) for row in rows], bool(steps)


def collectives(run: Run, all_series: list[Series]) -> list[Collective]:
    steady = [s.steady & (s.steps["has_phases"] == 1) for s in all_series]
    firsts = [
        {"process": own.process, "first": int(own.steps["step"][mask][0])}
        for own, mask in zip(all_series, steady, strict=True)
        if mask.any()
    ]
    within = tables.select_rows(firsts, process="BIGINT", first="BIGINT")
    steady_only = f"JOIN ({within}) f ON f.process = s.process AND s.step >= f.first"
    rows = run.query(
        f"""SELECT regexp_extract(name, '^\\S+') AS name, count(*) / $1 AS calls,
                   sum(bytes) / $1 AS bytes, sum(duration_ns) / $1 / 1e9 AS total_s
            FROM _spans s {steady_only if firsts else ""}
            WHERE kind = 'collective' GROUP BY 1 ORDER BY total_s DESC, 1""",
        [sum(int(mask.sum()) for mask in steady) or 1],
    )
    return [Collective(**row) for row in rows]

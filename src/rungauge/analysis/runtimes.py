"""What native code, OpenMP, MPI, devices, files and traced functions took. Sums over all ranks."""

from typing import TypeVar

from msgspec import Struct

from rungauge.run.reader import Run

T = TypeVar("T")


class NativeFunction(Struct):
    name: str
    file: str
    line: int | None  # Its hottest.
    self_s: float
    share: float  # Of all sampled CPU time.
    counts: dict[str, float]


class Region(Struct):
    """`work_s` and `barrier_s` are summed over its threads."""

    name: str
    calls: int
    threads: int
    total_s: float
    work_s: float
    barrier_s: float
    imbalance: float  # The share of its time that equal work on every thread would save.


class Call(Struct):
    """MPI or runtime calls of one name."""

    kind: str
    name: str
    calls: int
    total_s: float | None
    bytes: int | None


class Messages(Struct):
    rank: int | None
    peer: int
    messages: int
    bytes: int | None


class File(Struct):
    path: str
    read_bytes: int | None
    written_bytes: int | None
    calls: int
    total_s: float | None


class Traced(Struct):
    name: str
    file: str
    calls: int
    total_s: float | None


class Gpu(Struct):
    """Means while it was in use, but for the peak."""

    rank: int | None
    device: int
    peak_memory_bytes: float | None
    throttled: float | None  # The share of readings.
    readings: dict[str, float]


class Runtimes(Struct):
    native: list[NativeFunction] = []
    counts: dict[str, float] = {}
    openmp: list[Region] = []
    mpi: list[Call] = []
    messages: list[Messages] = []
    launches: list[Call] = []
    gpus: list[Gpu] = []
    files: list[File] = []
    traced: list[Traced] = []


def _with_ipc(counts: dict[str, float]) -> dict[str, float]:
    if counts.get("cycles") and "instructions" in counts:
        return counts | {"ipc": counts["instructions"] / counts["cycles"]}
    return counts


def _native(run: Run, limit: int, in_steps: bool) -> list[NativeFunction]:
    """Time in the Python interpreter's own loop has no native frame, and counts in the total."""
    within = "rank IS NOT NULL" + " AND step IS NOT NULL" * in_steps
    rows = run.query(
        f"""
        WITH lines AS (
            SELECT name, file, line, library, sum(cpu) AS cpu
            FROM (SELECT stack, sum(cpu_ns) AS cpu FROM _native WHERE {within} GROUP BY stack)
            JOIN frames USING (stack) WHERE depth = 0 GROUP BY ALL
        ), counted AS (
            SELECT name, file, map(list(counter), list(value)) AS counts FROM (
                SELECT name, file, counter, sum(value)::DOUBLE AS value FROM counts WHERE {within}
                GROUP BY ALL
            ) GROUP BY ALL
        )
        SELECT name, file, arg_max_null(line, cpu) AS line, sum(cpu) / 1e9 AS self_s,
               sum(cpu) / (SELECT sum(cpu) FROM lines) AS share, any_value(counts) AS counts
        FROM lines LEFT JOIN counted USING (name, file) WHERE library <> ''
        GROUP BY name, file ORDER BY self_s DESC, name LIMIT ?
        """,
        [limit],
    )
    return [NativeFunction(counts=_with_ipc(row.pop("counts") or {}), **row) for row in rows]


_REGIONS = """
WITH threads AS (
    SELECT process, correlation, sum(duration_ns) AS work FROM _work
    GROUP BY process, correlation, tid
), teams AS (
    SELECT process, correlation, count(*) AS threads, sum(work) AS work,
           max(work) - avg(work) AS excess
    FROM threads GROUP BY ALL
)
SELECT name[10:] AS name, count(*) AS calls, max(threads) AS threads,
       sum(duration_ns) / 1e9 AS total_s, sum(work) / 1e9 AS work_s,
       sum(greatest(duration_ns * threads - work, 0)) / 1e9 AS barrier_s,
       sum(excess) / sum(duration_ns) AS imbalance
FROM _regions JOIN teams USING (process, correlation) WHERE duration_ns > 0 AND work IS NOT NULL
GROUP BY 1 ORDER BY total_s DESC, 1 LIMIT ?
"""


def regions(run: Run, limit: int) -> list[Region]:
    return [Region(**row) for row in run.query(_REGIONS, [limit])] if run.holds("openmp") else []


def _calls(source: str) -> str:
    return f"""SELECT kind, name, count(*) AS calls, sum(duration_ns) / 1e9 AS total_s,
                      sum(bytes)::BIGINT AS bytes
               FROM {source} GROUP BY ALL ORDER BY total_s DESC, name LIMIT ?"""


def _gpus(run: Run) -> list[Gpu]:
    rows = run.query(
        """SELECT rank, device, max(peak) FILTER (name = 'gpu_memory_bytes') AS peak_memory_bytes,
                  max(set) FILTER (name = 'gpu_throttle_reasons') AS throttled,
                  map(list(name[5:]), list(mean)) AS readings
           FROM (SELECT rank, device, name, avg(value) AS mean, max(value) AS peak,
                        avg((value > 0)::INT) AS set
                 FROM counters WHERE starts_with(name, 'gpu_') GROUP BY ALL)
           GROUP BY ALL ORDER BY rank, device"""
    )
    for row in rows:
        row["readings"].pop("throttle_reasons", None)
    return [Gpu(**row) for row in rows]


def runtimes(run: Run, limit: int, has_steps: bool) -> Runtimes:
    def top(kind: type[T], table: str, sql: str, count: int = limit) -> list[T]:
        return [kind(**row) for row in run.query(sql, [count])] if run.holds(table) else []

    totals_in = "timers" if run.holds("timers") else "spans"
    opencl = "kind = 'runtime' AND name LIKE 'cl%'"
    totals = """SELECT counter, sum(value)::DOUBLE FROM counts WHERE rank IS NOT NULL
                GROUP BY 1 ORDER BY 1"""
    return Runtimes(
        native=_native(run, limit, has_steps) if run.holds("native") else [],
        counts=_with_ipc(dict(run.rows(totals)[1])) if run.holds("counts") else {},
        openmp=regions(run, limit),
        mpi=top(
            Call,
            totals_in,
            """SELECT 'mpi' AS kind, name, sum(calls)::BIGINT AS calls,
                   sum(total_ns) / 1e9 AS total_s,
                      sum(bytes)::BIGINT AS bytes
               FROM _mpi_totals GROUP BY name ORDER BY total_s DESC, name LIMIT ?""",
        ),
        messages=top(
            Messages, totals_in, "FROM messages ORDER BY bytes DESC, rank, peer LIMIT ?", 4096
        ),
        launches=top(
            Call,
            "device",
            _calls(f"(FROM _launches UNION ALL FROM _spans WHERE {opencl})"),
        ),
        gpus=_gpus(run) if run.holds("device") else [],
        files=top(
            File,
            "io",
            """SELECT path, sum(read_bytes)::BIGINT AS read_bytes,
                      sum(written_bytes)::BIGINT AS written_bytes, sum(calls)::BIGINT AS calls,
                      sum(total_s) AS total_s
               FROM files WHERE rank IS NOT NULL
               GROUP BY path ORDER BY total_s DESC, path LIMIT ?""",
        ),
        traced=[]
        if run.imported
        else top(
            Traced,
            "calls",
            """SELECT name, file, sum(calls)::BIGINT AS calls, sum(total_s) AS total_s
               FROM _traced_functions GROUP BY name, file ORDER BY total_s DESC, name LIMIT ?""",
        ),
    )

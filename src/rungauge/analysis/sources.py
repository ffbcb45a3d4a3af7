"""The user's own lines behind a stretch of time."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rungauge.analysis.intervals import Cover
from rungauge.run import tables
from rungauge.run.reader import Run

# Installed packages, the standard library, and code that has no file.
LIBRARY = (
    r"/(site|dist)-packages/|/lib(64)?/python3[^/]*/|^<frozen |/torchinductor_[^/]*/|/bin/torchrun$"
)
_SYSTEM = (
    r"^$|^\[|^\(|^/(usr/)?lib|/python3[\d.]*t?$"
    r"|/lib(mpi|open-pal|open-rte|uc[pst]|g?omp|iomp|rungauge)"
)

OWN_LINES = f"""
SELECT stack, arg_min(name, depth) AS function, min(depth) AS depth,
       arg_min_null(file || ':' || line, depth) AS place
FROM frames WHERE NOT regexp_matches(coalesce(library, file), {tables.literal(LIBRARY)})
  AND (library IS NULL OR NOT regexp_matches(library, {tables.literal(_SYSTEM)})
       AND NOT starts_with(file, '/usr/include/'))
GROUP BY stack
"""


class Line(NamedTuple):
    function: str | None
    place: str | None  # `file:line`


Lines = Counter[Line]


def sampled(run: Run, where: str, parameters: Sequence[object] = (), native: bool = False) -> Lines:
    """Seconds under each of the user's innermost lines, in the samples that meet a condition."""
    source, weight = ("native", "cpu_ns") if native else ("samples", "wall_ns")
    if not run.holds(source):
        return Counter()
    _, rows = run.rows(
        f"""SELECT function, place, sum(weight) / 1e9 FROM (
                SELECT stack, sum({weight}) AS weight FROM _{source} WHERE {where} GROUP BY stack
            ) JOIN ({OWN_LINES}) USING (stack) GROUP BY ALL ORDER BY ALL""",
        parameters,
    )
    return Counter({Line(function, place): seconds for function, place, seconds in rows})


def under(run: Run, frames: str) -> Lines:
    """In samples, or imported calls, that have a frame whose `file:name` matches."""
    matches = "regexp_matches({} || ':' || name, ?)"
    found = sampled(
        run, f"stack IN (SELECT stack FROM frames WHERE {matches.format('file')})", [frames]
    )
    return found or _traced(run, f"_calls WHERE {matches.format('inputs')}", [frames])


def _traced(run: Run, events: str, parameters: Sequence[object] = ()) -> Lines:
    if not run.imported:
        return Counter()
    _, rows = run.rows(
        f"""SELECT called_from, sum(self_ns) / 1e9 FROM {events} AND called_from IS NOT NULL
            GROUP BY ALL ORDER BY ALL""",
        parameters,
    )
    return Counter({Line(None, place): seconds or 0 for place, seconds in rows})


def during(run: Run, process: int, cover: Cover | None) -> Lines:
    """Of the process's main thread, within the cover."""
    if not cover:
        return Counter()
    windows = run.lend(
        {"began": cover.starts, "ended": cover.ends, "one": np.ones(len(cover), int)}
    )

    def within(source: str, time: str) -> str:
        own = f"(SELECT *, 1 AS one FROM {source} WHERE process = {process})"
        return (
            f"{own} e ASOF JOIN {windows} w ON e.one = w.one AND {time} >= began WHERE "
            f"{time} < ended"
        )

    if run.imported:
        hosts = (
            "(FROM _spans UNION ALL FROM _operators UNION ALL FROM _calls UNION ALL FROM _launches)"
        )
        return _traced(run, within(hosts, "start_ns"))
    moments = f"SELECT time_ns FROM {within('_samples', 'time_ns')}"
    return sampled(run, f"process = {process} AND tid = pid AND time_ns IN ({moments})")


def hottest(lines: Lines) -> Line:
    return next((line for line, seconds in lines.most_common(1) if seconds > 0), Line(None, None))


def excess(lines: Lines, count: float, usual: Lines, usual_count: float) -> tuple[Line, float]:
    """The line that takes most beyond its usual time, and by how much, each per its count."""
    beyond = {line: s / count - usual[line] / max(usual_count, 1) for line, s in lines.items()}
    line = max(beyond, key=beyond.__getitem__, default=Line(None, None))
    return line, beyond.get(line, 0.0)

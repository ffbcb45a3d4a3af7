"""Each rank's step: how long it takes, how much that varies, and where it goes."""

from collections import defaultdict

import numpy as np
from msgspec import Struct

from rungauge.analysis import device, phases
from rungauge.analysis.breakdown import Breakdown
from rungauge.analysis.device import Device
from rungauge.analysis.stalls import Stalls
from rungauge.run.reader import Run


class Phases(Struct):
    """Means per step. Those that are not None add up to the step."""

    data_s: float | None
    forward_s: float | None
    backward_s: float | None
    communication_s: float | None
    optimizer_s: float | None
    other_s: float


class Spread(Struct):
    p5_s: float
    median_s: float
    p95_s: float
    max_s: float
    stdev_s: float | None


class Rank(Struct, kw_only=True):
    rank: int
    node: str
    steps: int | None = None
    warm_up_steps: int | None = None
    warm_up_s: float | None = None
    timed_steps: int | None = None
    step_s: float | None = None
    spread: Spread | None = None
    phases: Phases | None = None
    device: Device | None = None
    gc_s: float | None = None  # Per step after warm-up.
    workers: int = 0  # Of its largest DataLoader.
    cpu_s: float | None = None  # With its workers'.
    peak_rss_bytes: int | None = None  # Of its largest process: forked ones share their pages.


def _describe_steps(rank: Rank, parts: list[Breakdown]) -> None:
    own = [part.series for part in parts if part.series]
    seconds = np.concatenate([s.durations[s.timed] for s in own]) / 1e9
    rank.steps = sum(len(s.timed) for s in own)
    rank.warm_up_steps = sum(int((~s.steady).sum()) for s in own)
    rank.warm_up_s = sum(int(s.durations[~s.steady].sum()) for s in own) / 1e9
    rank.timed_steps, rank.step_s = len(seconds), float(seconds.mean())
    low, median, high, longest = np.percentile(seconds, (5, 50, 95, 100)).tolist()
    stdev = float(seconds.std(ddof=1)) if len(seconds) > 1 else None
    rank.spread = Spread(low, median, high, longest, stdev)
    totals = np.concatenate([part.split.phases for part in parts]).sum(axis=0)
    if totals.any():
        # Where only some steps have phases, their shares stand for all.
        means = dict(zip(phases.NAMES, (totals / totals.sum() * rank.step_s).tolist(), strict=True))
        for name in sorted(set().union(*(part.hidden for part in parts))):
            means["other"] += means.pop(name)
        known = {f"{name}_s": mean for name, mean in means.items()}
        rank.phases = Phases(**dict.fromkeys(Phases.__struct_fields__) | known)  # type: ignore[arg-type]


# Loaders may start new workers in each epoch. These are the most that one start made.
_WORKERS = """
WITH lives AS (
    SELECT rank, min(start_ns) AS began FROM _spans
    WHERE process IN (SELECT process FROM processes WHERE role = 'loader') GROUP BY rank, process
), starts AS (SELECT rank, start_ns FROM _spans WHERE name = 'DataLoader start')
SELECT rank, max(together) FROM (
    SELECT l.rank, count(*) AS together FROM lives l
    ASOF LEFT JOIN starts s ON l.rank = s.rank AND l.began >= s.start_ns GROUP BY l.rank, s.start_ns
) GROUP BY rank
"""


def ranks(run: Run, breakdowns: list[Breakdown], stalls: Stalls) -> list[Rank]:
    usage = run.query(
        """
        SELECT rank, min(node) AS node,
               sum(cpu) / 1e9 AS cpu_s, max(rss)::BIGINT AS peak_rss_bytes
        FROM processes LEFT JOIN (
            SELECT process, (max(value) FILTER (name = 'cpu_s') * 1e9)::BIGINT AS cpu,
                   max(value) FILTER (name IN ('rss_bytes', 'peak_rss_bytes')) AS rss
            FROM counters GROUP BY process
        ) USING (process)
        WHERE rank IS NOT NULL GROUP BY rank ORDER BY rank
        """
    )
    loads = any(process.loader for process in run.database.processes.values())
    workers = dict(run.rows(_WORKERS)[1]) if loads else {}
    found = {row["rank"]: Rank(**row, workers=workers.get(row["rank"], 0)) for row in usage}
    by_rank: dict[int, list[Breakdown]] = defaultdict(list)
    for part in breakdowns:
        by_rank[part.rank].append(part)
    for number, parts in by_rank.items():
        rank = found[number]
        if used := [part.device_totals for part in parts if part.device_totals is not None]:
            rank.device = device.described(np.sum(used, axis=0))
        if own := [part.series for part in parts if part.series]:
            _describe_steps(rank, [part for part in parts if part.series])
            if not run.imported and all(s.steps["has_phases"].all() for s in own):
                pauses = [stalls.of("garbage-collection", s)[s.steady] for s in own]
                rank.gc_s = float(np.concatenate(pauses).mean())
    return list(found.values())

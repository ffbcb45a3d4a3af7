"""Each rank's step: how long it takes, how much that varies, and where it goes."""

from collections import defaultdict

import numpy as np
from msgspec import Struct

from rungauge.analysis import phases
from rungauge.analysis.steps import Series
from rungauge.run import tables
from rungauge.run.reader import Run
from rungauge.run.records import Kind, Phase
from rungauge.run.tables import Columns

# These return once the work is queued on a device, so the host never sees how long it takes.
DEVICE_BACKENDS = ("nccl:", "xccl:", "hccl:")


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
    timed_steps: int | None = None
    step_s: float | None = None
    spread: Spread | None = None
    phases: Phases | None = None
    device: None = None
    gc_s: float | None = None  # Per timed step.
    workers: int = 0
    cpu_s: float | None = None  # With its workers'.
    peak_rss_bytes: int | None = None  # Of its largest process: forked ones share their pages.


def _split(run: Run, own: Series, spans: Columns, on_device: bool) -> dict[str, np.ndarray]:
    """Seconds per step, for the phases that could be measured."""
    steps, gaps = own.steps, run.database.processes[own.process].gaps
    chosen = own.timed & (steps["has_phases"] == 1)
    if not chosen.any():
        return {}
    seen = set(np.unique(spans["phase"]).tolist())
    hidden = {name for name in phases.NAMES if name in gaps}
    # Without a DataLoader or an optimizer that work is done somewhere that we cannot see.
    hidden |= {p.name.lower() for p in (Phase.DATA, Phase.OPTIMIZER) if p not in seen}
    if seen.isdisjoint((Phase.FORWARD, Phase.INFERENCE, Phase.BACKWARD)):
        hidden.add("forward")
    if on_device:
        hidden.add("communication")
    tids, counts = np.unique(steps["tid"], return_counts=True)
    wanted = spans["tid"] == tids[counts.argmax()]
    wanted &= ~np.isin(spans["phase"], [p for p in Phase if p.name.lower() in hidden])
    spans = tables.take(spans, wanted)
    starts = steps["start_ns"][chosen]
    ends = starts + steps["duration_ns"][chosen]
    seconds = phases.split(starts, ends, spans["phase"], spans["start_ns"], spans["end_ns"]) / 1e9
    return {name: seconds[:, i] for i, name in enumerate(phases.NAMES) if name not in hidden}


def _describe_steps(rank: Rank, own: list[Series], splits: list[dict[str, np.ndarray]]) -> None:
    seconds = np.concatenate([s.steps["duration_ns"][s.timed] for s in own]) / 1e9
    rank.steps = sum(len(s.timed) for s in own)
    rank.warm_up_steps = sum(int((~s.steady).sum()) for s in own)
    rank.timed_steps, rank.step_s = len(seconds), float(seconds.mean())
    low, median, high, longest = np.percentile(seconds, (5, 50, 95, 100)).tolist()
    stdev = float(seconds.std(ddof=1)) if len(seconds) > 1 else None
    rank.spread = Spread(low, median, high, longest, stdev)
    if splits := [split for split in splits if split]:
        measured = set.intersection(*(set(split) for split in splits))
        totals = {name: sum(float(split[name].sum()) for split in splits) for name in measured}
        whole = sum(float(column.sum()) for split in splits for column in split.values())
        totals["other"] += whole - sum(totals.values())
        # After thinning only the later steps have phases; their shares stand for all.
        means = {f"{name}_s": total / whole * rank.step_s for name, total in totals.items()}
        rank.phases = Phases(**dict.fromkeys(Phases.__struct_fields__) | means)  # type: ignore[arg-type]


def _collection_pauses(run: Run, all_series: list[Series]) -> dict[int, float]:
    """Seconds in the timed steps of each rank."""
    pauses = tables.split(
        run.columns(
            """SELECT process, step, sum(duration_ns) AS paused FROM _spans
               WHERE kind = 'runtime' AND name LIKE 'garbage collection%' AND step IS NOT NULL
               GROUP BY ALL ORDER BY process"""
        ),
        "process",
    )
    totals: dict[int, float] = defaultdict(float)
    for own in all_series:
        if found := pauses.get(own.process):
            timed = np.isin(found["step"], own.steps["step"][own.timed])
            totals[own.rank] += found["paused"][timed].clip(0).sum() / 1e9
    return totals


def ranks(run: Run, all_series: list[Series]) -> list[Rank]:
    usage = run.query(
        """
        SELECT rank, any_value(node) AS node, count(*) FILTER (role = 'loader') AS workers,
               sum(cpu) AS cpu_s, max(rss)::BIGINT AS peak_rss_bytes
        FROM processes LEFT JOIN (
            SELECT process, max(value) FILTER (name = 'cpu_s') AS cpu,
                   max(value) FILTER (name IN ('rss_bytes', 'peak_rss_bytes')) AS rss
            FROM counters GROUP BY process
        ) USING (process)
        WHERE rank IS NOT NULL GROUP BY rank ORDER BY rank
        """
    )
    found = {row["rank"]: Rank(**row) for row in usage}
    spans = tables.split(
        run.columns(
            """SELECT process, tid, phase, start_ns + offset_ns AS start_ns,
                      start_ns + offset_ns + duration_ns AS end_ns
               FROM stored_spans JOIN _process USING (process)
               WHERE phase IS NOT NULL AND duration_ns IS NOT NULL ORDER BY process"""
        ),
        "process",
    )
    on_device = run.columns(
        f"""SELECT DISTINCT process FROM stored_spans WHERE kind = {Kind.COLLECTIVE:d}
            AND name IN (SELECT id FROM _name WHERE split_part(text, ':', 1) || ':' IN ?)""",
        [DEVICE_BACKENDS],
    )["process"]
    by_rank: dict[int, list[Series]] = defaultdict(list)
    for own in all_series:
        by_rank[own.rank].append(own)
    pauses = _collection_pauses(run, all_series)
    for number, owns in by_rank.items():
        rank = found[number]
        with_spans = [own for own in owns if own.process in spans]
        splits = [_split(run, o, spans[o.process], o.process in on_device) for o in with_spans]
        _describe_steps(rank, owns, splits)
        if all(own.steps["has_phases"].all() for own in owns):
            rank.gc_s = float(pauses[number]) / (rank.timed_steps or 1)
    return list(found.values())

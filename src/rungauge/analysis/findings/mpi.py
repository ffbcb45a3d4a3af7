"""MPI programs without steps, whose ranks wait for each other or for messages."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from rungauge.analysis import sources
from rungauge.analysis.breakdown import Floats
from rungauge.analysis.findings.finding import WORTH_FIXING, Finding, placed
from rungauge.analysis.findings.ranks import busiest
from rungauge.analysis.study import Study
from rungauge.run.tables import NULL
from rungauge.units import format_seconds

_NOT_MESSAGES = "^MPI_(Init|Finalize|File_)"


def _mpi_times(study: Study) -> tuple[list[int], Floats, Floats]:
    """Ranks, and for each the seconds that it computed and that it spent on messages."""
    _, rows = study.run.rows(
        """WITH spans AS (
               SELECT rank, max(start_ns + coalesce(duration_ns, 0)) - min(start_ns) AS span
               FROM _spans WHERE kind = 'mpi' GROUP BY rank
               UNION ALL SELECT rank, max(total_ns) FROM _timers GROUP BY rank
           )
           SELECT rank, (any_value(span) - sum(total_ns)) / 1e9,
                  coalesce(sum(total_ns) FILTER (NOT regexp_matches(name, ?)), 0) / 1e9
           FROM _mpi_totals JOIN spans USING (rank) WHERE total_ns IS NOT NULL GROUP BY rank
           ORDER BY rank""",
        [_NOT_MESSAGES],
    )
    found = np.array(rows, float).reshape(-1, 3)
    return found[:, 0].astype(int).tolist(), found[:, 1].clip(0), found[:, 2]


def _heavier_line(study: Study, rank: int, ranks: int) -> sources.Line:
    run = study.run
    for native in (True, False):
        own, usual = (
            sources.sampled(run, f"rank {op} {rank}", native=native) for op in ("=", "<>")
        )
        if (line := sources.excess(own, 1, usual, ranks - 1)[0]).function:
            return line
    _, rows = run.rows(
        "SELECT rank = ?, name, sum(self_s) FROM functions WHERE NOT starts_with(name, "
        "'MPI_') GROUP BY ALL",
        [rank],
    )
    own, usual = (
        Counter({sources.Line(name, None): s or 0 for ours, name, s in rows if ours == wanted})
        for wanted in (True, False)
    )
    return sources.excess(own, 1, usual, ranks - 1)[0]


def mpi(study: Study) -> Iterator[Finding]:
    """For programs without steps. With steps, MPI calls are their communication."""
    if study.series:
        return
    ranks, computing, talking = _mpi_times(study)
    if len(ranks) < 2:
        return
    rows = study.calls.rows
    waits = np.where(rows["last"] == NULL, 0, rows["duration_ns"] - rows["transfer_ns"]) / 1e9
    waited = np.array([waits[rows["rank"] == rank].sum() for rank in ranks])
    uneven_s = float(computing.max() - computing.mean())
    # Where ranks take turns at being late only the waits tell, less what a busy machine caused.
    [(queued_s,)] = study.run.rows(
        "SELECT coalesce(max(value), 0) FROM counters WHERE name = 'queued_s'"
    )[1]
    if (saving_s := max(uneven_s, float(waited.mean()) - queued_s)) >= WORTH_FIXING * study.span_s:
        rank = ranks[int(computing.argmax())] if uneven_s > saving_s / 2 else None
        line = sources.Line(None, None) if rank is None else _heavier_line(study, rank, len(ranks))
        who = (
            f"Rank {rank} computes for {format_seconds(computing.max())} against a mean of "
            f"{format_seconds(computing.mean())}{placed(line, ', with most of the excess ')}."
        )
        yield Finding(
            id="mpi-imbalance",
            rank=rank,
            message=f"Ranks wait {format_seconds(saving_s)} on average for those with more to do. "
            + ("They take turns at being the last." if rank is None else who),
            advice="Divide the work by its cost and not by its count, or hand it out as ranks "
            "come free.",
            saving_s=saving_s,
            share=saving_s / study.span_s,
            source=line.place,
        )
    if (saving_s := float((talking - waited).min())) >= WORTH_FIXING * study.span_s:
        yield Finding(
            id="communication",
            message=(
                f"Every rank spends at least {format_seconds(saving_s)} on MPI "
                f"messages.{busiest(study)}"
            ),
            advice=(
                "Send fewer and larger messages, and overlap them with computing through "
                "MPI_Isend and MPI_Irecv."
            ),
            saving_s=saving_s,
            share=saving_s / study.span_s,
        )

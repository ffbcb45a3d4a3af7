"""Ranks that wait for each other, or for the network."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from rungauge.analysis import phases, sources
from rungauge.analysis.breakdown import Floats
from rungauge.analysis.findings.finding import WORTH_FIXING, Finding, placed
from rungauge.analysis.study import Grid, Study
from rungauge.run.records import Phase
from rungauge.run.tables import NULL
from rungauge.units import format_ranks, format_seconds, format_size

_NOT_MESSAGES = "^MPI_(Init|Finalize|File_)"


def _own_work(grid: Grid) -> Floats:
    """Without waiting, and without the stalls that have findings of their own."""
    work: Floats = grid.phases.sum(axis=2) - grid.phases[:, :, Phase.COMMUNICATION] - grid.stalls
    return work


def _laggards(study: Study, grid: Grid) -> np.ndarray:
    """The ranks that are nearer the slowest than the typical one, if they are slower throughout."""
    work = _own_work(grid)
    means = work.mean(axis=1)
    slow = means > (np.quantile(means, 0.5, method="lower") + means.max()) / 2
    if not slow.any() or not study.calls.couple_ranks:
        return np.zeros(len(means), bool)
    lead = work[slow].mean(axis=0) - work[~slow].mean(axis=0)
    steady = len(lead) < 3 or lead.mean() > 2.5 * lead.std(ddof=1) / len(lead) ** 0.5
    return np.asarray(slow & steady & (lead.mean() > WORTH_FIXING * study.span_s))


def levelled(study: Study, grid: Grid) -> tuple[Floats, Floats]:
    """Each rank's own work by step, and its wait for data, as they would be with no straggler."""
    prompt = ~_laggards(study, grid)
    work, data = _own_work(grid)[prompt], grid.phases[prompt][:, :, Phase.DATA]
    if study.calls.couple_ranks:
        return work, data
    slowest = [int(work.mean(axis=1).argmax())]
    return work[slowest], data[slowest]


def straggler(study: Study) -> Iterator[Finding]:
    if (grid := study.grid) is None or not (slow := _laggards(study, grid)).any():
        return
    work = _own_work(grid)
    saving_s = float((work.max(axis=0) - work[~slow].max(axis=0)).mean())
    if saving_s < WORTH_FIXING * study.span_s:
        return
    worst = int(work.mean(axis=1).argmax())
    beyond = grid.phases[worst].mean(axis=0) - grid.phases[~slow].mean(axis=(0, 1))
    beyond[Phase.COMMUNICATION] = 0
    phase, part = phases.NAMES[beyond.argmax()], grid.parts[worst]
    others = [other.process for other, late in zip(grid.parts, slow, strict=True) if not late]
    within = f"tid = pid AND step >= {grid.numbers[0]} AND process IN ?"
    own, usual = (sources.sampled(study.run, within, [keys]) for keys in ([part.process], others))
    line, _ = sources.excess(own, 1, usual, len(others))
    if phase == "data" and any(rank.workers for rank in study.ranks):
        line = sources.hottest(sources.sampled(study.run, _IN_LOADERS, [part.rank])) or line
    laggards = [other.rank for other, late in zip(grid.parts, slow, strict=True) if late]
    nodes = {rank.node for rank in study.ranks if rank.rank in laggards}
    one_node = len(nodes) == 1 and len({rank.node for rank in study.ranks}) > 1
    where = "outside the model's passes" if phase == "other" else f"in {phase}"
    advice = {
        "data": "Give it an equal share of the data, and check its storage and its loader's CPUs.",
        "other": "Share out what only this rank does, such as logging or metrics, or move it to a thread.",
    }.get(
        phase,
        "Even out the work, such as sequence lengths. If it is even, check the device's clocks and heat.",
    )
    yield Finding(
        id="straggler",
        rank=part.rank,
        message=f"The others wait {format_seconds(saving_s)} a step for {format_ranks(laggards)}"
        f"{f' on {min(nodes)}' * one_node}. Rank {part.rank} takes {format_seconds(beyond.max())} "
        f"longer {where}{placed(line, ', ')}.",
        advice=advice,
        saving_s=saving_s,
        share=saving_s / study.span_s,
        source=line.place,
    )


_IN_LOADERS = """rank = ? AND stack IN (
    SELECT stack FROM frames WHERE ends_with(file, 'torch/utils/data/_utils/fetch.py'))"""


def _busiest(study: Study) -> str:
    """A sentence on the collective that moves for longest."""
    calls = [call for call in study.calls.table() if call.total_s]
    if not calls:
        return ""
    call = max(calls, key=lambda call: call.transfer_s or call.total_s or 0)
    size = f" of {format_size(call.bytes / call.calls)}" if call.bytes else ""
    rate = f", at {format_size(call.bytes_per_s)}/s" if call.bytes_per_s else ""
    each = " a step" if study.series else ""
    return f" Most is {call.name}: {call.calls:,.3g} calls{size}{each}{rate}."


def communication(study: Study) -> Iterator[Finding]:
    if (grid := study.grid) is not None:
        exposed = grid.phases[:, :, Phase.COMMUNICATION]
        part = grid.parts[int(exposed.mean(axis=1).argmin())]
        saving_s, whole_s = float(exposed.min(axis=0).mean()), study.span_s
        line = (
            sources.hottest(
                sources.during(study.run, part.process, part.host.covers[Phase.COMMUNICATION - 1])
            )
            if saving_s >= WORTH_FIXING * whole_s
            else None
        )
    elif used := [rank.device for rank in study.ranks if rank.device and not study.series]:
        saving_s = min(own.communication_s - own.overlap_s for own in used)
        whole_s, line = max(own.covered_s for own in used), None
    else:
        return
    if saving_s < WORTH_FIXING * whole_s:
        return
    world = study.run.manifest.options.get("world_size")
    partial = isinstance(world, int) and world > len(study.ranks)
    caveat = " Some of it may be waiting for the ranks that are not in this run." * partial
    yield Finding(
        id="communication",
        message=f"{format_seconds(saving_s)}{' a step' * bool(study.series)} goes to communication "
        f"that no computing hides, even on the rank that waits least.{_busiest(study)}{caveat}",
        advice="Send less, or less often: accumulate gradients under no_sync(), raise the batch "
        "size, or compress with a bf16 communication hook. Start collectives early with "
        "async_op=True, and check that the fastest network is the one in use.",
        saving_s=saving_s,
        share=saving_s / whole_s,
        source=line.place if line else None,
    )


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
           FROM _mpi_totals JOIN spans USING (rank) WHERE total_ns IS NOT NULL GROUP BY rank ORDER BY rank""",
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
        "SELECT rank = ?, name, sum(self_s) FROM functions WHERE NOT starts_with(name, 'MPI_') GROUP BY ALL",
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
    # Where ranks take turns at being late, their totals agree and only the waits tell.
    saving_s = float(max(computing.max() - computing.mean(), waited.mean()))
    if saving_s >= WORTH_FIXING * study.span_s:
        rank = ranks[int(computing.argmax())]
        line = _heavier_line(study, rank, len(ranks))
        yield Finding(
            id="mpi-imbalance",
            rank=rank,
            message=f"Ranks wait {format_seconds(saving_s)} on average for those with more to do. "
            f"Rank {rank} computes for {format_seconds(computing.max())} against a mean of "
            f"{format_seconds(computing.mean())}{placed(line, ', with most of the excess ')}.",
            advice="Divide the work by its cost and not by its count, or hand it out as ranks come free.",
            saving_s=saving_s,
            share=saving_s / study.span_s,
            source=line.place,
        )
    if (saving_s := float((talking - waited).min())) >= WORTH_FIXING * study.span_s:
        yield Finding(
            id="communication",
            message=f"Every rank spends at least {format_seconds(saving_s)} on MPI messages.{_busiest(study)}",
            advice="Send fewer and larger messages, and overlap them with computing through MPI_Isend and MPI_Irecv.",
            saving_s=saving_s,
            share=saving_s / study.span_s,
        )

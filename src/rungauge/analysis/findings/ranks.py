"""Ranks that wait for each other, or for the network."""

from collections.abc import Iterator

import numpy as np

from rungauge.analysis import phases, sources
from rungauge.analysis.breakdown import Floats
from rungauge.analysis.findings.finding import WORTH_FIXING, Finding, placed
from rungauge.analysis.study import Grid, Study
from rungauge.run.records import Phase
from rungauge.units import format_ranks, format_seconds, format_size

_BEYOND_JITTER = 0.3  # Of a step. Ranks that share CPUs differ by less than this by chance.
_IN_LOADERS = """rank = ? AND stack IN (
    SELECT stack FROM frames WHERE ends_with(file, 'torch/utils/data/_utils/fetch.py'))"""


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


def pace_setters(study: Study, grid: Grid) -> list[int]:
    """The rows of the grid that would set the pace with no straggler."""
    prompt = [row for row, late in enumerate(_laggards(study, grid)) if not late]
    if study.calls.couple_ranks:
        return prompt
    return [prompt[int(_own_work(grid)[prompt].mean(axis=1).argmax())]]


def levelled(study: Study, grid: Grid) -> tuple[Floats, Floats]:
    """Each rank's own work by step, and its wait for data, as they would be with no straggler."""
    kept = pace_setters(study, grid)
    return _own_work(grid)[kept], grid.phases[kept][:, :, Phase.DATA]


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
        loading = sources.hottest(sources.sampled(study.run, _IN_LOADERS, [part.rank]))
        line = loading if any(loading) else line
    laggards = [other.rank for other, late in zip(grid.parts, slow, strict=True) if late]
    nodes = {rank.node for rank in study.ranks if rank.rank in laggards}
    one_node = len(nodes) == 1 and len({rank.node for rank in study.ranks}) > 1
    advice = {
        "data": "Give it an equal share of the data, and check its storage and its loader's CPUs.",
        "other": (
            "Share out what only this rank does, such as logging or metrics, or move it to "
            "a thread."
        ),
    }.get(
        phase,
        "Even out the work, such as sequence lengths. If it is even, check the device's "
        "clocks and heat.",
    )
    yield Finding(
        id="straggler",
        rank=part.rank,
        message=f"The others wait {format_seconds(saving_s)} a step for {format_ranks(laggards)}"
        f"{f' on {min(nodes)}' * one_node}. Rank {part.rank} takes {format_seconds(beyond.max())} "
        f"longer {_where(phase)}{placed(line, ', ')}.",
        advice=advice,
        saving_s=saving_s,
        share=saving_s / study.span_s,
        source=line.place,
    )


def uneven_steps(study: Study) -> Iterator[Finding]:
    """No rank is always last, but in most steps one is far behind."""
    if (grid := study.grid) is None or not study.calls.couple_ranks or _laggards(study, grid).any():
        return
    work = _own_work(grid) - grid.phases[:, :, Phase.DATA]
    behind = work.max(axis=0) - np.quantile(work, 0.5, axis=0, method="lower")
    if len(behind) < 3 or np.median(behind) < _BEYOND_JITTER * study.span_s:
        return
    last = grid.phases[work.argmax(axis=0), np.arange(len(behind))]
    beyond = (last - grid.phases.mean(axis=0)).mean(axis=0)
    beyond[[Phase.COMMUNICATION, Phase.DATA]] = 0
    saving_s = float(behind.mean())
    yield Finding(
        id="straggler",
        message=f"The others wait {format_seconds(saving_s)} a step for the slowest rank, which "
        f"changes from step to step. It takes longer {_where(phases.NAMES[beyond.argmax()])}.",
        advice="Give every rank the same work in each step: group samples by length, or pack "
        "them to a fixed number of tokens.",
        saving_s=saving_s,
        share=saving_s / study.span_s,
    )


def _where(phase: str) -> str:
    return "outside the model's passes" if phase == "other" else f"in {phase}"


def busiest(study: Study) -> str:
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
        f"that no computing hides, even on the rank that waits least.{busiest(study)}{caveat}",
        advice="Send less, or less often: accumulate gradients under no_sync(), raise the batch "
        "size, or compress with a bf16 communication hook. Start collectives early with "
        "async_op=True, and check that the fastest network is the one in use.",
        saving_s=saving_s,
        share=saving_s / whole_s,
        source=line.place if line else None,
    )

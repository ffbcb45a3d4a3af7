"""The summary's sections on steps: their phases, the device, the critical path and slow ones."""

import statistics
from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from rungauge import units
from rungauge.analysis.ranks import Phases, Rank
from rungauge.analysis.summary import Summary
from rungauge.cli.layout import duration, figures, label, section, table
from rungauge.cli.output import plain
from rungauge.reporting import wording

_RANKS = 8
_SLOW_SHARE = 0.03  # Of all steps' time, below which the slow ones are left to the report.
_PHASES = {
    "data": "yellow",
    "forward": "blue",
    "backward": "cyan",
    "communication": "magenta",
    "optimizer": "green",
    "other": "white",
}


def _step_time(ranks: list[Rank]) -> Text:
    slowest = max(ranks, key=lambda rank: rank.step_s or 0)
    spread = slowest.spread
    assert spread
    line = Text.assemble(("Step ", "bold"), (duration(slowest.step_s), "bold"))
    if spread.stdev_s is not None:
        line.append(
            f" ± {duration(spread.stdev_s)}  median {duration(spread.median_s)}, "
            f"90% within {duration(spread.p5_s)} to {duration(spread.p95_s)}"
        )
    return line


def _shown(ranks: list[Rank]) -> list[Rank]:
    """Of many ranks, those that wait least and most: the others wait for the first sort."""
    if len(ranks) <= _RANKS:
        return ranks
    by_wait = sorted(ranks, key=lambda r: (r.phases and r.phases.communication_s) or 0)
    return sorted(by_wait[: _RANKS // 2] + by_wait[-_RANKS // 2 :], key=lambda rank: rank.rank)


def _phase(phases: Phases | None, name: str) -> float | None:
    seconds: float | None = getattr(phases, f"{name}_s", None)
    return seconds


def _steps(summary: Summary) -> Iterator[RenderableType]:
    if not (ranks := [rank for rank in summary.ranks if rank.step_s]):
        return
    headers = (
        Text("comm." if n == "communication" else n, colour) for n, colour in _PHASES.items()
    )
    grid = table(*figures("rank", "step", *headers))
    for rank in _shown(ranks):
        times = (duration(_phase(rank.phases, name)) for name in _PHASES)
        grid.add_row(str(rank.rank), duration(rank.step_s), *times)
    if split := [rank for rank in ranks if rank.phases]:
        shares = []
        for name in _PHASES:
            known = [
                s / (r.step_s or 1) for r in split if (s := _phase(r.phases, name)) is not None
            ]
            shares.append(f"{statistics.fmean(known):.0%}" if known else "")
        grid.add_row("", "", *shares, style="dim")
    first = ranks[0]
    notes = [f"mean of {first.timed_steps:,} of {units.counted(first.steps or 0, 'step')}"]
    warm_up = first.warm_up_steps or 0
    left_out = [f"{warm_up:,} of warm-up ({duration(first.warm_up_s)})"] * bool(warm_up)
    left_out += ["operator recording"] * (first.timed_steps != (first.steps or 0) - warm_up)
    notes[0] += f", without {' and '.join(left_out)}" * bool(left_out)
    if len(ranks) > _RANKS:
        notes.append(f"{_RANKS} of {len(ranks)} ranks shown")
    if (pause := max(rank.gc_s or 0 for rank in ranks)) > 0.01 * (first.step_s or 0):
        notes.append(f"garbage collection takes {duration(pause)} a step")
    if first.phases and first.phases.data_s is None:
        notes.append("no DataLoader, so data is not told apart")
    yield from ("", _step_time(ranks), grid, Text("  " + "; ".join(notes), "dim"))


def _devices(summary: Summary) -> Iterator[RenderableType]:
    if not (ranks := [rank for rank in summary.ranks if rank.device]):
        return
    grid = table(
        *figures("rank", "traced", "compute", "comm.", "overlap", "memory", "idle"),
        label("idle for"),
    )
    for rank in _shown(ranks):
        own = rank.device
        assert own
        shares = own.compute_s, own.communication_s, own.overlap_s, own.memory_s, own.idle_s
        grid.add_row(
            str(rank.rank),
            duration(own.covered_s),
            *(f"{s / own.covered_s:.0%}" for s in shares),
            wording.idleness(own),
        )
    yield section("Device", "shares of the time that it was traced", grid)


def _notes(summary: Summary) -> Iterator[RenderableType]:
    notes = Table.grid(Column(no_wrap=True, style="bold"), Column(overflow="fold"), padding=(0, 2))
    if summary.critical_path and (len(summary.ranks) > 1 or summary.ranks[0].device):
        notes.add_row("Critical path", wording.critical_path(summary.critical_path))
    slow = summary.slow_steps
    if slow.excess_s > _SLOW_SHARE * (summary.step_s or 0) * (
        summary.ranks[0].steps or 0 if summary.ranks else 0
    ):
        lines = [f"{slow.count:,}, for {duration(slow.excess_s)} more in all"]
        lines += [
            f"step {s.step}, {duration(s.duration_s)}: {wording.slow_step(s, len(summary.ranks))}"
            for s in slow.slowest[:2]
        ]
        notes.add_row("Slow steps", "\n".join(map(plain, lines)))
    if notes.row_count:
        yield from ("", notes)


def sections(summary: Summary) -> Iterator[RenderableType]:
    for part in (_steps, _devices, _notes):
        yield from part(summary)

"""A summary, laid out for a terminal of 80 columns or more."""

import os
import shlex
import statistics
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from rungauge import units
from rungauge.analysis.coverage import RECORDED, UNUSED
from rungauge.analysis.ranks import Phases, Rank
from rungauge.analysis.summary import Summary
from rungauge.cli import runtime_screen
from rungauge.cli.layout import ROWS, count, duration, figures, section, size, table
from rungauge.cli.output import plain

_RANKS = 8
_PHASES = {
    "data": "yellow",
    "forward": "blue",
    "backward": "cyan",
    "communication": "magenta",
    "optimizer": "green",
    "other": "white",
}


def _heading(summary: Summary) -> Iterator[RenderableType]:
    yield Text(plain(shlex.join(summary.command)), "bold", no_wrap=True, overflow="ellipsis")
    code = "" if summary.exit_code is None else f", exit code {summary.exit_code}"
    if summary.running:
        state = Text("still running", "yellow")
    elif summary.complete:
        state = Text(f"complete{code}", "red" if summary.exit_code else "green")
    else:
        state = Text(f"incomplete{code}", "red")
    facts = [duration(summary.elapsed_s)]
    if len(summary.ranks) > 1:
        facts.append(units.counted(len(summary.ranks), "rank"))
    if (nodes := len({rank.node for rank in summary.ranks})) > 1:
        facts.append(units.counted(nodes, "node"))
    if workers := sum(rank.workers for rank in summary.ranks):
        facts.append(units.counted(workers, "loader worker"))
    used = [rank for rank in summary.ranks if rank.cpu_s is not None and rank.peak_rss_bytes]
    if used:
        facts.append(f"CPU {duration(sum(rank.cpu_s or 0 for rank in used))}")
        memory = size(max(rank.peak_rss_bytes or 0 for rank in used))
        facts.append(f"largest process {memory}")
    yield Text.assemble(state, ": ", ", ".join(facts))
    for finding in summary.findings[:ROWS]:
        yield ""
        yield Text.assemble((f"{finding.id.capitalize()}: ", "bold red"), plain(finding.message))
        yield Text(plain(finding.advice), "dim")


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
    if first.timed_steps != first.steps:
        notes[0] += ", without warm-up" + " and operator recording" * (
            first.timed_steps != (first.steps or 0) - (first.warm_up_steps or 0)
        )
    if len(ranks) > _RANKS:
        notes.append(f"{_RANKS} of {len(ranks)} ranks shown")
    if (pause := max(rank.gc_s or 0 for rank in ranks)) > 0.01 * (first.step_s or 0):
        notes.append(f"garbage collection takes {duration(pause)} a step")
    if first.phases and first.phases.data_s is None:
        notes.append("no DataLoader, so data is not told apart")
    yield from ("", _step_time(ranks), grid, Text("  " + "; ".join(notes), "dim"))


def _functions(summary: Summary) -> Iterator[RenderableType]:
    if not summary.functions:
        return
    grid = table(
        *figures("time", "CPU"),
        Column("function", overflow="fold"),
        Column("line", overflow="fold"),
    )
    total = sum(function.self_s for function in summary.functions)
    for function in summary.functions[:ROWS]:
        if function.self_s < 0.005 * total:
            break
        name = Text(plain(function.name))
        if function.loader:
            name.append(" in loaders", "yellow")
        own = f"{function.file}:{function.line}"
        place = ("from " if function.called_from else "") + os.path.basename(
            function.called_from or own
        )
        grid.add_row(
            duration(function.self_s), duration(function.cpu_s), name, Text(plain(place), "dim")
        )
    within = "in steps" if any(rank.steps for rank in summary.ranks) else "in all"
    rate = f", sampled at {summary.sampling_rate:.0f} Hz" if summary.sampling_rate else ""
    yield section("Python", f"own time {within}{rate}", grid)


def _operators(summary: Summary) -> Iterator[RenderableType]:
    if summary.operators:
        grid = table(*figures("time", "calls"), Column("operator", overflow="fold"))
        for operator in summary.operators[:ROWS]:
            grid.add_row(duration(operator.self_s), count(operator.calls), plain(operator.name))
        within = "a step" if summary.operators_per_step else "in what was recorded"
        yield section("Operators", f"own time {within}", grid)
    if summary.collectives:
        grid = table(*figures("time", "calls", "size"), Column("collective", overflow="fold"))
        for call in summary.collectives[:ROWS]:
            grid.add_row(
                duration(call.total_s), count(call.calls), size(call.bytes), plain(call.name)
            )
        within = "a step" if any(rank.steps for rank in summary.ranks) else "in all"
        yield section("Collectives", f"{within}, hidden time included", grid)


def _closing(summary: Summary) -> Iterator[RenderableType]:
    notes = Table.grid(Column(no_wrap=True, style="bold"), Column(overflow="fold"), padding=(0, 2))
    recorded = {
        n: s.removeprefix(RECORDED) for n, s in summary.coverage.items() if s.startswith(RECORDED)
    }
    held = [f"{n} ({s[2:]})" if s.startswith(":") else n + s for n, s in recorded.items()]
    lacking = {n: s for n, s in summary.coverage.items() if not s.startswith((RECORDED, UNUSED))}
    if "clocks" in lacking:
        held.append(f"clocks {lacking.pop('clocks')}")
    if held:
        notes.add_row("Captured", plain(", ".join(held)))
    for index, (name, state) in enumerate(lacking.items()):
        reason = state.removeprefix("not recorded: ")
        notes.add_row("" if index else "Not captured", plain(f"{name}: {reason}"))
    for warning in summary.warnings:
        notes.add_row(Text("Note", "yellow"), plain(warning))
    yield from ("", notes, "")


def next_command(summary: Summary) -> str:
    run = plain(shlex.quote(summary.run))
    if summary.running:
        return f"rungauge summary {run}"
    if any(rank.steps for rank in summary.ranks):
        return f'rungauge query {run} "FROM steps ORDER BY duration_ns DESC LIMIT 5"'
    if summary.functions or summary.runtimes.native:
        return f'rungauge query {run} "FROM functions ORDER BY total_s DESC LIMIT 9"'
    return "rungauge doctor"


def show(summary: Summary, screen: Console) -> None:
    for part in (_heading, _steps, _functions, _operators, runtime_screen.sections, _closing):
        screen.print(Group(*part(summary)), end="")
    # Left to the terminal to wrap, so that it can be copied.
    screen.print(Text.assemble(("Next: ", "bold"), next_command(summary)), soft_wrap=True)

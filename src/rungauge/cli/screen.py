"""A summary, laid out for a terminal of 80 columns or more."""

import os
import shlex
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from rungauge.analysis.coverage import RECORDED, UNUSED
from rungauge.analysis.device import short_name
from rungauge.analysis.summary import Summary
from rungauge.cli import runtime_screen, sheet_screen, step_screen
from rungauge.cli.layout import (
    ROWS,
    count,
    duration,
    figures,
    label,
    print_all,
    section,
    short,
    size,
    table,
)
from rungauge.cli.output import plain
from rungauge.reporting import sheets, wording
from rungauge.run.records import PROFILE

_RARE = 0.02  # Calls a step.


def _heading(summary: Summary) -> Iterator[RenderableType]:
    yield Text(plain(wording.title(summary)), "bold", no_wrap=True, overflow="ellipsis")
    colour = (
        "yellow"
        if summary.running
        else "red"
        if summary.exit_code or not summary.complete
        else "green"
    )
    yield Text.assemble((wording.state(summary), colour), ": ", ", ".join(wording.facts(summary)))
    for finding in summary.findings[:ROWS]:
        saving = wording.saving(finding, summary)
        yield from (
            "",
            Text.assemble((finding.title, "bold red"), (f"  {saving}" * bool(saving), "bold")),
        )
        yield Padding(
            Group(Text(plain(finding.message)), Text(plain(finding.advice), "cyan")), (0, 0, 0, 2)
        )
    if not summary.findings:
        yield Text(wording.no_findings(summary), "dim", overflow="fold")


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
        name = Text(short(function.name))
        if function.loader:
            name.append(" in loaders", "yellow")
        own = function.file + f":{function.line}" * bool(function.line)
        place = ("from " if function.called_from else "") + os.path.basename(
            function.called_from or own
        )
        grid.add_row(
            duration(function.self_s), duration(function.cpu_s), name, Text(plain(place), "dim")
        )
    within = "in steps" if summary.step_s and summary.source == PROFILE else "in all"
    rate = f", sampled at {summary.sampling_rate:.0f} Hz" if summary.sampling_rate else ""
    yield section(
        "Python" if summary.source in (PROFILE, "kineto") else "Functions",
        f"own time {within}{rate}",
        grid,
    )


def _operators(summary: Summary) -> Iterator[RenderableType]:
    if summary.operators:
        grid = table(*figures("time", "calls"), Column("operator", overflow="fold"))
        for operator in summary.operators[:ROWS]:
            grid.add_row(duration(operator.self_s), count(operator.calls), short(operator.name))
        within = "a step" if summary.operators_per_step else "in what was recorded"
        yield section("Operators", f"own time {within}", grid)
    if summary.kernels:
        grid = table(*figures("time", "calls"), label("kernel or transfer"), label("from"))
        for kernel in summary.kernels[:ROWS]:
            moved = f" of {size(kernel.bytes)}" if kernel.bytes else ""
            name, owner = (
                short(short_name(kernel.name)) + moved,
                Text(short(kernel.operator or ""), "dim"),
            )
            grid.add_row(duration(kernel.total_s), count(kernel.calls), name, owner)
        yield section("Kernels", "a step" if summary.kernels_per_step else "a rank", grid)
    frequent = [call for call in summary.collectives if call.calls > _RARE][:ROWS]
    if frequent:
        grid = table(*figures("transfer", "waiting", "calls", "size", "rate"), label("collective"))
        for call in frequent:
            moving = duration(call.total_s if call.transfer_s is None else call.transfer_s)
            rate = size(call.bytes_per_s) + "/s" * bool(call.bytes_per_s)
            grid.add_row(
                moving,
                duration(call.waiting_s),
                count(call.calls),
                size(call.bytes),
                rate,
                short(call.name),
            )
        blurred = any(c.total_s and c.transfer_s is None for c in frequent)
        note = f"{'a step' if summary.step_s else 'a rank'}, hidden time included"
        yield section("Collectives", note + "; – is counted as transfer" * blurred, grid)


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


def show(summary: Summary, screen: Console) -> None:
    sections = (
        _heading,
        step_screen.sections,
        _functions,
        _operators,
        runtime_screen.sections,
        _closing,
    )
    command = shlex.join(["rungauge", "summary" if summary.running else "report", summary.run])
    if sheet := sheets.of_runs([summary]):
        print_all(screen, sheet_screen.parts(sheet, summary.findings, screen), command)
    else:
        print_all(screen, (part for parts in sections for part in parts(summary)), command)

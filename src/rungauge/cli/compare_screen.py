"""A comparison, laid out for a terminal."""

import shlex
from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.text import Text

from rungauge import units
from rungauge.analysis.compare import Change, Compared
from rungauge.cli import sheet_screen
from rungauge.cli.layout import (
    ROWS,
    VERDICT_COLOURS,
    duration,
    figures,
    label,
    print_all,
    section,
    short,
    table,
)
from rungauge.cli.output import plain
from rungauge.reporting import compared, wording

_NOTICEABLE = 0.005  # Of the step.


def _changes(
    title: str, note: str, changes: list[Change], whole_s: float
) -> Iterator[RenderableType]:
    if shown := [c for c in changes if abs(c.change_s) >= _NOTICEABLE * whole_s][: ROWS + 1]:
        grid = table(*figures("A", "B", "change"), label(""))
        for change in shown:
            signed = Text(
                units.format_change(change.change_s), "red" if change.change_s > 0 else "green"
            )
            grid.add_row(
                duration(change.first_s), duration(change.second_s), signed, short(change.name)
            )
        yield section(title, note, grid)


def _parts(found: Compared) -> Iterator[RenderableType]:
    [overall] = found.comparisons
    for letter, runs in (("A", found.first), ("B", found.second)):
        yield Text.assemble(
            (f"{letter}  ", "bold"), plain(runs[0]), f" and {len(runs) - 1} more" * (len(runs) > 1)
        )
    headline, detail = wording.comparison(found)
    yield from (
        "",
        Text(headline, f"bold {VERDICT_COLOURS.get(overall.verdict, '')}"),
        Text(plain(detail)),
    )
    yield from (Text(plain(warning), "yellow") for warning in found.warnings)
    yield Text(overall.note, "dim")
    each = "a step and rank" if overall.measure == "step" else "a rank"
    for title, changes in wording.changes(found).items():
        yield from _changes(title, each, changes, overall.first_s or 0)
    if found.differences:
        grid = table(label(""), label("A"), label("B"))
        for other in found.differences:
            grid.add_row(other.name, *(plain(side or "–") for side in (other.first, other.second)))
        yield section("Also different", "", grid)
    yield ""


def show(found: Compared, screen: Console) -> None:
    named = found.comparisons[0].name
    parts = sheet_screen.parts(compared.sheet(found), (), screen) if named else _parts(found)
    print_all(screen, parts, shlex.join(["rungauge", "report", found.first[0], found.second[0]]))

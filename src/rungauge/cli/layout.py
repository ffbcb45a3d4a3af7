"""The parts that terminal screens are made of."""

from collections.abc import Iterable

from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from rungauge import units
from rungauge.cli.output import plain

ROWS = 5
_LONGEST_NAME = 70
UNMEASURED = "–"
VERDICT_COLOURS = {"faster": "green", "slower": "red"}


def duration(seconds: float | None) -> str:
    return UNMEASURED if seconds is None else units.format_seconds(seconds)


def size(amount: float | None) -> str:
    return UNMEASURED if amount is None else units.format_size(amount)


def count(number: float | None) -> str:
    return UNMEASURED if number is None else units.format_count(number)


def table(*columns: Column) -> Table:
    return Table(*columns, box=None, padding=(0, 0, 0, 2), header_style="dim")


def figures(*headers: str | Text) -> list[Column]:
    return [Column(header, justify="right", no_wrap=True) for header in headers]


def section(title: str, note: str, body: RenderableType) -> Group:
    return Group("", Text.assemble((title, "bold"), (f"  {note}", "dim")), body)


def label(header: str) -> Column:
    return Column(header, overflow="fold")


def short(name: str) -> str:
    return plain(name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…")


def print_all(screen: Console, parts: Iterable[RenderableType], command: str) -> None:
    for line in screen.render_lines(Group(*parts), pad=False):
        text = Text.assemble(*((piece.text, piece.style or "") for piece in line))
        text.rstrip()
        screen.print(text, soft_wrap=True)
    # Left to the terminal to wrap, so that it can be copied.
    screen.print(Text.assemble(("Next: ", "bold"), plain(command)), soft_wrap=True)

"""The parts that terminal screens are made of."""

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from rungauge import units

ROWS = 5
UNMEASURED = "–"


def duration(seconds: float | None) -> str:
    return UNMEASURED if seconds is None else units.format_seconds(seconds)


def size(amount: float | None) -> str:
    return UNMEASURED if amount is None else units.format_size(amount)


def count(number: float | None) -> str:
    if number is None:
        return UNMEASURED
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def table(*columns: Column) -> Table:
    return Table(*columns, box=None, padding=(0, 0, 0, 2), header_style="dim")


def figures(*headers: str | Text) -> list[Column]:
    return [Column(header, justify="right", no_wrap=True) for header in headers]


def section(title: str, note: str, body: RenderableType) -> Group:
    return Group("", Text.assemble((title, "bold"), (f"  {note}", "dim")), body)


def label(header: str) -> Column:
    return Column(header, overflow="fold")

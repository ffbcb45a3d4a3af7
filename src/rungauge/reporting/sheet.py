"""Tables and charts, apart from how a terminal, a page or a file shows them."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from rungauge import units

_UNMEASURED = "–"
_PREFIXES = ((1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1, ""))


def _flops(rate: float) -> str:
    scale, prefix = next((pair for pair in _PREFIXES if rate >= pair[0]), _PREFIXES[-1])
    return f"{units.format_count(rate / scale)} {prefix}FLOP/s"


# By the last word of a column's heading. Any other column holds text.
FORMATS: dict[str, Callable[[Any], str]] = {
    "s": units.format_seconds,
    "min": lambda seconds: f"{seconds / 60:.3f} min",
    "±": units.format_change,
    "B": units.format_size,
    "B/s": lambda rate: f"{units.format_size(rate)}/s",
    "F/s": _flops,
    "J": lambda joules: f"{units.format_count(joules)} J",
    "%": "{:.0%}".format,
    ".%": "{:.1%}".format,
    "±%": lambda share: f"{share:+.1%}".replace("-", "−"),
    "×": "{:.2f}×".format,
    "#": units.format_count,
    "id": str,
}


class Cell(NamedTuple):
    text: str
    value: float | None = None  # What a number sorts by.


class Table(NamedTuple):
    title: str
    note: str
    headings: list[tuple[str, str | None]]  # With the unit of a column of numbers.
    rows: list[list[Cell]]

    @property
    def name(self) -> str:
        return re.sub(r"\W+", "-", self.title.lower())


def table(title: str, note: str, columns: str, rows: Iterable[Sequence[Any]]) -> Table:
    """`columns` is like `time s, calls #, name`. One that is empty throughout is left out."""
    listed, cells = list(rows), []
    headings: list[tuple[str, str | None]] = []
    for index, column in enumerate(columns.split(", ")):
        heading, _, unit = column.rpartition(" ")
        show, values = FORMATS.get(unit) if heading else None, [row[index] for row in listed]
        if any(value not in (None, "") for value in values):
            headings.append((heading, unit) if show else (column, None))
            numbers = (Cell(_UNMEASURED) if v is None else Cell(show(v), v) for v in values if show)
            cells.append(list(numbers) or [Cell(value or "") for value in values])
    return Table(title, note, headings, [list(row) for row in zip(*cells, strict=True)])


class Point(NamedTuple):
    x: float
    y: float
    low: float | None = None
    high: float | None = None
    note: str = ""


class Series(NamedTuple):
    name: str
    points: list[Point]
    style: Literal["line", "dots", "guide"] = "line"  # A guide is dashed, such as ideal scaling.


class Axis(NamedTuple):
    title: str
    unit: str = "#"  # A key of FORMATS.
    log: bool = False


class Lines(NamedTuple):
    title: str
    note: str
    x: Axis
    y: Axis
    series: list[Series]


class Bar(NamedTuple):
    name: str
    value: float
    low: float | None = None
    high: float | None = None
    group: str = ""  # Bars of one group have one colour.


class Bars(NamedTuple):
    title: str
    note: str
    unit: str
    bars: list[Bar]


class Grid(NamedTuple):
    """A heat map, in which `values[row][column]` is not negative."""

    title: str
    note: str
    unit: str
    rows: list[str]
    columns: list[str]
    values: list[list[float]]


Chart = Lines | Bars | Grid


class Headline(NamedTuple):
    title: str
    detail: str
    tone: str = "none"  # A verdict, which colours it.


class Sheet(NamedTuple):
    title: str
    facts: list[str]
    headlines: Sequence[Headline] = ()
    tables: Sequence[Table] = ()  # Without rows, one is left out.
    charts: Sequence[Chart] = ()  # Only a page has them.
    details: Sequence[Table] = ()  # Tables that a terminal leaves out.
    data: Table | None = None  # Every figure in one table, which only an export has.
    notes: Sequence[str] = ()

    @property
    def all_tables(self) -> list[Table]:
        return [found for found in (*self.tables, *self.details) if found.rows]

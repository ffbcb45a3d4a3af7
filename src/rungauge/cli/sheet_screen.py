"""A sheet, laid out for a terminal."""

from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from rungauge.analysis.findings.finding import Finding
from rungauge.cli.layout import VERDICT_COLOURS, figures, label, section, table
from rungauge.cli.output import plain
from rungauge.reporting.sheet import Sheet, Table

_MOST_ROWS = 60
_WORD = 18  # A column of text gets this much before its words are broken.


def _widths(found: Table) -> list[int]:
    widths = []
    for index, (heading, unit) in enumerate(found.headings):
        texts = [heading, *(row[index].text for row in found.rows[:_MOST_ROWS])]
        words = texts if unit else [word[:_WORD] for text in texts for word in text.split()]
        widths.append(2 + max(map(len, words), default=0))
    return widths


def _table(found: Table, width: int) -> RenderableType:
    """The last columns of numbers give way to a narrow terminal."""
    widths, kept = _widths(found), list(range(len(found.headings)))
    numbers = [index for index in kept if found.headings[index][1]]
    while sum(widths[index] for index in kept) > width and len(numbers) > 2:
        kept.remove(numbers.pop())
    shown = [found.headings[index] for index in kept]
    grid = table(*(figures(plain(name))[0] if unit else label(plain(name)) for name, unit in shown))
    for row in found.rows[:_MOST_ROWS]:
        texts = (row[index].text for index in kept)
        grid.add_row(*(Text(plain(text), VERDICT_COLOURS.get(text, "")) for text in texts))
    cut = len(found.rows) > _MOST_ROWS or len(kept) < len(found.headings)
    note = plain(found.note) + " The report has the rest of this table." * cut
    return section(plain(found.title), note.strip(), grid)


def parts(sheet: Sheet, findings: Sequence[Finding], screen: Console) -> Iterator[RenderableType]:
    yield Text(plain(sheet.title), "bold", no_wrap=True, overflow="ellipsis")
    yield Text(plain(", ".join(sheet.facts)))
    for headline in sheet.headlines:
        yield from (
            "",
            Text(plain(headline.title), f"bold {VERDICT_COLOURS.get(headline.tone, '')}"),
        )
        yield Padding(Text(plain(headline.detail)), (0, 0, 0, 2))
    for finding in findings:
        yield from ("", Text(finding.title, "bold red"))
        told = Group(Text(plain(finding.message)), Text(plain(finding.advice), "cyan"))
        yield Padding(told, (0, 0, 0, 2))
    yield from (_table(found, screen.width) for found in sheet.tables if found.rows)
    yield ""
    for note in sheet.notes:
        yield Text.assemble(("Note  ", "yellow"), plain(note))

"""The tables of a benchmark or a prediction, as CSV or Markdown."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from rungauge.errors import RungaugeError
from rungauge.reporting import output
from rungauge.reporting.sheet import Cell, Sheet, Table

_FIRST_COLUMN = "rungauge_run"
_SIGNATURE = "<!-- Written by rungauge. -->"
_SUFFIXES = {"s": "_s", "±": "_s", "B": "_bytes", "B/s": "_bytes_per_s", "F/s": "_flops_per_s"}
_SUFFIXES |= {"J": "_j", "min": "_s"}


def _chosen(sheet: Sheet, name: str | None) -> list[Table]:
    tables = [sheet.data] if sheet.data and sheet.data.rows else []
    tables += sheet.all_tables
    if not (found := [table for table in tables if name in (None, table.name)]):
        listed = ", ".join(table.name for table in tables)
        raise RungaugeError(
            f"{name!r} is not a table of this run. Choose one of {listed}."
            if tables
            else "This run has no results yet, so there is no table to write."
        )
    return found


def _text(text: str) -> str:
    """A spreadsheet would run a text that begins like a formula, unless a quote goes before it."""
    return re.sub(r"^(?=\s*[-=+@]|[\t\r])", "'", text)


def write_csv(sheet: Sheet, run: str, path: Path, name: str | None) -> None:
    """Numbers are plain, in the unit that ends their column's name."""
    table = _chosen(sheet, name)[0]
    names = (
        re.sub(r"\W+", "_", heading.replace("/", " per ")).strip("_")
        + _SUFFIXES.get(unit or "", "")
        for heading, unit in table.headings
    )
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow([_FIRST_COLUMN, *names])
        for row in table.rows:
            cells = zip(row, table.headings, strict=True)
            writer.writerow([_text(run), *(c.value if h[1] else _text(c.text) for c, h in cells)])


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def _markdown(table: Table) -> Iterator[str]:
    def line(cells: list[Cell]) -> str:
        return "| " + " | ".join(_escaped(cell.text) for cell in cells) + " |"

    yield from ("", f"## {_escaped(table.title)}", "")
    yield from (_escaped(table.note), "") if table.note else ()
    yield line([Cell(heading) for heading, _ in table.headings])
    yield "|" + "".join("--:|" if unit else "---|" for _, unit in table.headings)
    yield from map(line, table.rows)


def write_markdown(sheet: Sheet, path: Path, name: str | None) -> None:
    lines = [_SIGNATURE, f"# {_escaped(sheet.title)}"]
    tables = [table for table in _chosen(sheet, name) if name or table is not sheet.data]
    lines += [line for table in tables for line in _markdown(table)]
    lines += [line for note in sheet.notes for line in ("", _escaped(note))]
    path.write_text("\n".join(lines) + "\n", "utf-8", errors="replace")


def is_csv(path: Path) -> bool:
    return output.head(path).startswith(f"{_FIRST_COLUMN},".encode())


def is_markdown(path: Path) -> bool:
    return output.head(path).startswith(_SIGNATURE.encode())

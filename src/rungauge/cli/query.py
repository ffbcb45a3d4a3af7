"""rungauge query"""

import os
from numbers import Number
from typing import Any

import click

from rungauge import api
from rungauge.cli.output import json_option, plain, print_json


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="[RUN] SQL")
@json_option
def query(words: tuple[str, ...], as_json: bool) -> None:
    """Run DuckDB SQL over RUN, by default the latest.

    The views are events, steps, functions, samples, frames, counters, counts, function_counts,
    step_counts, files, messages and processes. A benchmark has results and comparisons.

    \b
      rungauge query "SELECT name, count(*) FROM events WHERE kind = 'op' GROUP BY name"
      rungauge query runs/big "DESCRIBE events"
    """
    if len(words) > 2:
        raise click.UsageError(
            f"Expected a run and a query, got {len(words)} words. Quote the SQL."
        )
    if len(words) == 1 and os.path.isdir(words[0]):
        raise click.UsageError(f'The SQL is missing. Try: rungauge query {words[0]} "FROM steps"')
    run = api.queryable(words[0] if len(words) == 2 else None)
    if as_json:
        print_json(run.query(words[-1]))
    else:
        click.echo(_table(*run.rows(words[-1])))


def _cell(value: object) -> str:
    if value is None:
        return "NULL"
    return f"{value:.9g}" if isinstance(value, float) else plain(value)


def _table(names: list[str], rows: list[tuple[Any, ...]]) -> str:
    """Padded by hand, since rich takes a second for every thousand rows."""
    columns = []
    for index, name in enumerate(names):
        cells = [plain(name), *(_cell(row[index]) for row in rows)]
        width = max(map(len, cells))
        numeric = any(isinstance(row[index], Number) for row in rows)
        columns.append([cell.rjust(width) if numeric else cell.ljust(width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))

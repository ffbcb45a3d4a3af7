"""rungauge doctor"""

import click

from rungauge import api
from rungauge.cli.output import console, json_option, plain, print_json


@click.command()
@click.option("--python", metavar="PATH", help="The job's interpreter. Default: python on PATH.")
@json_option
def doctor(python: str | None, as_json: bool) -> None:
    """Show what can be measured on this machine, what cannot, and the fix."""
    checks = api.doctor(python)
    if as_json:
        print_json({"checks": checks})
        return
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for check in checks:
        mark = Text("yes", "green") if check.ok else Text("no", "yellow")
        table.add_row(mark, Text(check.name, "bold"), plain(check.detail))
        if check.fix:
            table.add_row("", "", Text(f"Fix: {check.fix}", "cyan"))
    screen = console()
    screen.print(table)
    screen.print("\nNext: rungauge profile -- python train.py")

"""rungauge summary"""

from typing import TYPE_CHECKING

import click

from rungauge import api
from rungauge.cli.output import console, json_option, print_json

if TYPE_CHECKING:
    from rungauge.analysis.summary import Summary


@click.command()
@click.argument("run", required=False)
@json_option
def summary(run: str | None, as_json: bool) -> None:
    """Show where the time went in RUN, by default the latest, and what to do about it.

    It also works while the job runs, and names the rank that a hung job waits for.
    """
    print_summary(api.summary(run), as_json)


def print_summary(found: "Summary", as_json: bool) -> None:
    if as_json:
        print_json(found)
    else:
        from rungauge.cli.screen import show

        show(found, console())

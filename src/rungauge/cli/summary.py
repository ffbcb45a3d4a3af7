"""rungauge summary"""

import click

from rungauge import api
from rungauge.cli.output import console, json_option, print_json


@click.command()
@click.argument("run", required=False)
@json_option
def summary(run: str | None, as_json: bool) -> None:
    """Show where the time went in RUN, by default the latest.

    It also works while the job runs, and names the rank that a hung job waits for.
    """
    found = api.summary(run)
    if as_json:
        print_json(found)
    else:
        from rungauge.cli.screen import show

        show(found, console())

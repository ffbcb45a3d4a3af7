"""rungauge report"""

import click

from rungauge import api
from rungauge.cli.output import announce, file_options, progress


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@file_options
def report(
    runs: tuple[str, ...], output: str | None, force: bool, redact: bool, as_json: bool
) -> None:
    """Write one offline HTML page about RUN, by default the latest.

    With several runs, the page is about the last, and compares each with the first.
    """
    with progress() as advance:
        path = api.report(*runs, output=output, force=force, redact=redact, progress=advance)
    announce(path, "Open it in a browser; it needs no network.", as_json)

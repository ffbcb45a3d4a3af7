"""rungauge export"""

import click

from rungauge import api
from rungauge.cli.output import announce, file_options, progress

_NEXT = {
    "perfetto": "Open it at https://ui.perfetto.dev.",
    "chrome": "Open it at https://ui.perfetto.dev or chrome://tracing.",
    "speedscope": "Open it at https://www.speedscope.app.",
    "pprof": "Open it with `pprof -http=:`.",
    "tau": "Open it with `paraprof`.",
    "otf2": "Open its traces.otf2 in Vampir.",
    "chakra": "Give it to ASTRA-sim, or to `rungauge predict`.",
    "csv": "",
    "markdown": "",
}


@click.command()
@click.argument("run", required=False)
@click.option(
    "-f", "--format", "name", required=True, type=click.Choice(list(_NEXT), case_sensitive=False)
)
@click.option(
    "--table",
    metavar="NAME",
    help="For csv: one of query's views (default: events), or of a summary's tables.",
)
@file_options
def export(
    run: str | None,
    name: str,
    table: str | None,
    output: str | None,
    force: bool,
    redact: bool,
    as_json: bool,
) -> None:
    """Write RUN, by default the latest, in another tool's format."""
    with progress() as advance:
        path = api.export(
            run, name, output=output, force=force, redact=redact, table=table, progress=advance
        )
    announce(path, _NEXT[name], as_json)

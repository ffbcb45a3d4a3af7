"""rungauge import"""

import click

from rungauge import api
from rungauge.cli.output import progress, run_options
from rungauge.cli.summary import print_summary


@click.command("import")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@run_options
def import_run(paths: tuple[str, ...], output: str | None, force: bool, as_json: bool) -> None:
    """Make a run from another tool's files, or from a folder of them.

    It reads PyTorch (Kineto) and Chrome traces, gzipped or not, Nsight Systems SQLite files, TAU
    profiles, OTF2 archives, MLPerf result folders and captures of `nvidia-smi -q`, and tells them
    apart by their content.

    \b
      rungauge import traces/
      rungauge import rank0.pt.trace.json.gz rank1.pt.trace.json.gz -o runs/slow
    """
    with progress() as advance:
        run = api.import_run(paths, output=output, force=force, progress=advance)
    print_summary(api.summary(run), as_json)

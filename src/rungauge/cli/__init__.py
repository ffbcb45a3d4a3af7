"""The command line: the only part of rungauge that prints."""

import sys

import click

from rungauge.cli.bench import bench
from rungauge.cli.compare import compare
from rungauge.cli.doctor import doctor
from rungauge.cli.export import export
from rungauge.cli.import_run import import_run
from rungauge.cli.output import plain
from rungauge.cli.predict import predict
from rungauge.cli.profile import profile
from rungauge.cli.query import query
from rungauge.cli.report import report
from rungauge.cli.summary import summary
from rungauge.errors import RungaugeError
from rungauge.version import VERSION


@click.group(
    commands=[profile, import_run, summary, report, compare, predict, query, export, bench, doctor],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(VERSION, prog_name="rungauge")
def rungauge() -> None:
    """How fast a training job runs, and why it is not faster.

    Start with: rungauge profile -- python train.py
    """


def main() -> None:
    try:
        rungauge(prog_name="rungauge")
    except RungaugeError as error:
        click.echo("rungauge: " + "\n".join(map(plain, str(error).split("\n"))), err=True)
        sys.exit(2)

"""The options of `rungauge predict` that only a job file or a config.json takes."""

import click

from rungauge.cli.output import F

_OPTIONS = (
    click.option("--search", is_flag=True, help="Rank a job's layouts that fit in memory."),
    click.option("--tokens", metavar="COUNT", help="The budget to give days for, such as 1.4T."),
    click.option("--price", type=float, metavar="AMOUNT", help="Of one accelerator for an hour."),
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        help="Amend the job, as in parallel.tensor=4.",
    ),
    click.option(
        "--compute-from", metavar="RUN", help="Take compute rates from a bench or profile run."
    ),
)


def plan_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command

"""rungauge compare"""

import sys

import click

from rungauge import api, units
from rungauge.cli.output import console, json_option, plain, print_json, progress


@click.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.option(
    "--fail-if-slower",
    "limit",
    metavar="SHARE",
    help="Exit with 1 if B is slower by more than this, such as 5%, and by more than noise, "
    "or if it failed.",
)
@json_option
def compare(first: str, second: str, limit: str | None, as_json: bool) -> None:
    """Show what changed from run A to run B, and whether it is more than noise.

    A and B may also be folders of repeated runs, which can show a far smaller change.
    """
    share = None if limit is None else units.percentage(limit)
    with progress() as advance:
        found = api.compare(first, second, progress=advance)
    if as_json:
        print_json(found)
    else:
        from rungauge.cli.compare_screen import show

        show(found, console())
    if share is None:
        return
    if found.second_failed:
        click.echo("rungauge: B did not run to its end, so it cannot pass.", err=True)
        sys.exit(1)
    timed = [own for own in found.comparisons if own.first_s]
    worst = max(timed, key=lambda own: (own.exceeds(share), own.ratio))
    if worst.ratio > 1 + share:
        fails = worst.exceeds(share)
        outcome = (
            f"over the limit of {limit}" if fails else "but that is within noise, so it passes"
        )
        where = f" in {plain(worst.name)}" * bool(worst.name)
        click.echo(f"rungauge: B is {worst.ratio - 1:.1%} slower{where}, {outcome}.", err=True)
        sys.exit(int(fails))

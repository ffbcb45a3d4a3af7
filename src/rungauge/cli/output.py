"""What every command's output has in common."""

import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from rungauge import units
from rungauge.progress import Progress

if TYPE_CHECKING:
    from rich.console import Console

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")

F = TypeVar("F", bound=Callable[..., Any])

_QUIET_S = 1.0  # Work that ends sooner shows no progress.
_LOG_EVERY_S = 5.0
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Names come from the job, and must not be able to steer the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def print_json(document: object) -> None:
    import msgspec

    encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=str)
    click.echo(msgspec.json.format(encoder.encode(document)))


def file_options(command: F) -> F:
    for option in (
        json_option,
        click.option(
            "--redact", is_flag=True, help="Leave out hosts, users, folders and arguments."
        ),
        click.option("--force", is_flag=True, help="Replace an earlier one that rungauge wrote."),
        click.option("-o", "--output", metavar="PATH", help="Default: named after the run, here."),
    ):
        command = option(command)
    return command


def run_options(command: F) -> F:
    for option in (
        json_option,
        click.option("--force", is_flag=True, help="Replace the run that the folder holds."),
        click.option(
            "-o", "--output", metavar="FOLDER", help="Default: a new folder in ./rungauge-runs."
        ),
    ):
        command = option(command)
    return command


def repeatable(name: str, metavar: str, text: str, *others: str) -> Callable[[F], F]:
    return click.option(f"--{name}", *others, metavar=metavar, multiple=True, help=text)


def announce(path: Path, advice: str, as_json: bool) -> None:
    size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
    if as_json:
        print_json({"path": str(path), "bytes": size})
    else:
        click.echo(f"Wrote {plain(path)} ({units.format_size(size)}). {advice}".strip(), err=True)


@contextmanager
def progress() -> Iterator[Progress]:
    """One line that is rewritten on a terminal, and a line now and then in a log."""
    due, live, shown = time.monotonic() + _QUIET_S, sys.stderr.isatty(), False

    def advance(what: str, done: float) -> None:
        nonlocal due, shown
        if time.monotonic() > due:
            due, shown = time.monotonic() + (0.1 if live else _LOG_EVERY_S), True
            click.echo("\r\x1b[K" * live + f"{done:4.0%} {plain(what)[:70]}", err=True, nl=not live)

    # Drafts are removed on the way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield advance
    finally:
        if live and shown:
            click.echo("\r\x1b[K", err=True, nl=False)


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    made.file.reconfigure(errors="replace")  # type: ignore[attr-defined]
    made.width = min(made.width, 120) if made.is_terminal else 120
    return made

"""What every command's output has in common."""

import re
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from rich.console import Console

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Names come from the job, and must not be able to steer the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def print_json(document: object) -> None:
    import msgspec

    encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=str)
    click.echo(msgspec.json.format(encoder.encode(document)))


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    made.file.reconfigure(errors="replace")  # type: ignore[attr-defined]
    made.width = min(made.width, 120) if made.is_terminal else 120
    return made

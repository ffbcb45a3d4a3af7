"""How long work says where it stands."""

from collections.abc import Callable

Progress = Callable[[str, float], None]  # Hears what is being done, and the share that is.


def silent(what: str, done: float) -> None:
    pass

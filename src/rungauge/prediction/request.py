"""What was asked of `predict`, checked before any work begins."""

import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from rungauge import units
from rungauge.errors import RungaugeError
from rungauge.prediction import documents
from rungauge.prediction.architectures import ARCHITECTURES
from rungauge.prediction.cluster import KINDS, MOST_DEVICES
from rungauge.prediction.cluster_files import TOPOLOGIES
from rungauge.prediction.collectives import ALGORITHMS
from rungauge.prediction.placement import PLACEMENTS

Word = str | float | os.PathLike[str]
Words = Word | Sequence[Word] | None

MOST_PREDICTIONS = 2000
_MOST_STALENESS = 100


@dataclass(frozen=True)
class Request:
    """Each field is named after its option. One that holds several values is swept over."""

    cluster: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    topology: tuple[str, ...] = ()
    bandwidth: tuple[float, ...] = ()
    placement: tuple[str, ...] = ()
    algorithm: tuple[str, ...] = ()
    architecture: tuple[str, ...] = ()
    bucket_size: tuple[int, ...] = ()
    compression: tuple[float, ...] = ()
    servers: tuple[int, ...] = ()
    staleness: tuple[int, ...] = ()
    speed: tuple[float, ...] = ()
    straggler: tuple[float, ...] = ()
    collective: tuple[str, ...] = ()
    size: tuple[int, ...] = ()
    fail: tuple[str, ...] = ()
    alongside: tuple[str, ...] = ()
    calibrate: tuple[Path, ...] = ()
    replay: bool = False

    def allow(self, names: Iterable[str], what: str) -> None:
        """Refuses every other option, so that none is ignored in silence."""
        allowed = set(names)
        for field in fields(self):
            if getattr(self, field.name) and field.name not in allowed:
                raise RungaugeError(
                    f"{_option(field.name)} does not apply to {what}. Leave it out."
                )


def _option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _count(low: int, high: int) -> Callable[[str], int]:
    def parse(word: str) -> int:
        if (
            not re.fullmatch(r"[1-9][0-9_]{0,17}|0", word)
            or not low <= int(word.replace("_", "")) <= high
        ):
            raise RungaugeError(
                f"{word!r} is not a whole number from {low} to the limit of {high:,}. Write "
                "numbers without separators, and lists like 8,64,1024."
            )
        return int(word.replace("_", ""))

    return parse


def _factor(low: float) -> Callable[[str], float]:
    def parse(word: str) -> float:
        found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *[x×]?", word.lower(), re.ASCII)
        if not found or not low <= float(found[1]) <= 1e6:
            raise RungaugeError(f"{word!r} is not a factor of {low:g} or more; write it like 1.5.")
        return float(found[1])

    return parse


def _size(word: str) -> int:
    if not 0 < (size := units.size(word)) <= 1e18:
        raise RungaugeError(f"{word!r} is not a usable size; give one such as 25MiB.")
    return size


def _name(known: Iterable[str], what: str) -> Callable[[str], str]:
    return lambda word: documents.choice(word, known, what)


_PARSERS: dict[str, Callable[[str], object]] = {
    "ranks": _count(1, MOST_DEVICES),
    "topology": _name(TOPOLOGIES, "a topology"),
    "bandwidth": units.bandwidth,
    "placement": _name(PLACEMENTS, "a placement"),
    "algorithm": _name(ALGORITHMS, "an algorithm"),
    "architecture": _name(ARCHITECTURES, "an architecture"),
    "bucket_size": _size,
    "compression": _factor(1),
    "servers": _count(1, MOST_DEVICES),
    "staleness": _count(0, _MOST_STALENESS),
    "speed": _factor(1e-6),
    "straggler": _factor(1),
    "collective": _name(KINDS, "a collective"),
    "size": _size,
}
_EVERY: dict[str, Iterable[str]] = {"architecture": ARCHITECTURES, "algorithm": ALGORITHMS}


def _listed(given: Words) -> list[str]:
    words = (
        []
        if given is None
        else [given]
        if isinstance(given, str | int | float | os.PathLike)
        else given
    )
    return [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in words]


def checked(replay: bool, **given: Words) -> Request:
    """Values are as a user types them, alone or in lists. Lists may also be joined by commas."""
    values: dict[str, tuple[object, ...]] = {}
    for name, words in given.items():
        listed = _listed(words)
        if name not in _PARSERS:
            values[name] = tuple(map(Path, listed)) if name == "calibrate" else tuple(listed)
            continue
        listed = [word.strip() for joined in listed for word in joined.split(",")]
        if name in _EVERY and [word.lower() for word in listed] == ["all"]:
            listed = list(_EVERY[name])
        try:
            values[name] = tuple(dict.fromkeys(map(_PARSERS[name], listed)))
        except RungaugeError as error:
            raise RungaugeError(f"{_option(name)}: {error}") from None
    count = math.prod(len(values.get(name, ())) or 1 for name in (*_PARSERS, "cluster"))
    if count > MOST_PREDICTIONS:
        raise RungaugeError(
            f"These options make {count:,} predictions, and the limit is {MOST_PREDICTIONS:,}. "
            "Sweep fewer values at a time."
        )
    return Request(replay=replay, **values)  # type: ignore[arg-type]

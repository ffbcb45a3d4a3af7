"""Files that people write by hand: read strictly, with messages that name the place and the fix."""

import difflib
import re
import tomllib
import typing
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from rungauge import units
from rungauge.errors import RungaugeError

T = TypeVar("T")

if TYPE_CHECKING:
    Rate = float
    Duration = float
    Size = float
else:

    class Rate(float):
        """Bytes a second, written with a unit."""

    class Duration(float):
        """Seconds, written with a unit."""

    class Size(float):
        """Bytes."""


_LARGEST_FILE = 1 << 30
_PARSERS: dict[type, Callable[[Any], float]] = {
    Rate: units.bandwidth,
    Duration: units.delay,
    Size: units.size,
}


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise RungaugeError(f"{path} is larger than the limit of 1 GiB. Use a part of it.")
        return path.read_bytes()
    except OSError as error:
        raise RungaugeError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise RungaugeError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _tidy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key.strip().lower().replace("-", "_"): _tidy(v) for key, v in value.items()}
    if isinstance(value, list):
        return [_tidy(item) for item in value]
    return value.strip().replace("\xa0", " ") if isinstance(value, str) else value


def read_toml(path: Path) -> dict[str, Any]:
    """Keys come back in lower case."""
    try:
        return dict(_tidy(tomllib.loads(read_text(path))))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RungaugeError(
            f"{path} is not valid TOML: {error}. Texts and quantities need straight quotes, as in "
            'bandwidth = "100 Gbit/s".'
        ) from None


def suggest(word: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(word, known, 1)
    return f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}."


def choice(word: str, known: Iterable[str], what: str) -> str:
    """The known name that a word means, whatever its case and its separators."""
    plain = {re.sub(r"[\W_]", "", name): name for name in known}
    if found := plain.get(re.sub(r"[\W_]", "", word.lower())):
        return found
    raise RungaugeError(f"{word!r} is not {what}. {suggest(word, plain.values())}")


def _quantity(kind: type, value: object) -> float:
    try:
        return float.__new__(kind, _PARSERS[kind](value))
    except RungaugeError as error:
        raise ValueError(str(error)) from None


def _keys(annotation: Any, prefix: str = "") -> dict[str, str]:
    """Every key of a document's type, by its dotted path."""
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        found: dict[str, str] = {}
        for field in msgspec.structs.fields(annotation):
            path = prefix + field.encode_name
            found |= {path: field.encode_name} | _keys(field.type, f"{path}.")
        return found
    return {k: v for inner in typing.get_args(annotation) for k, v in _keys(inner, prefix).items()}


def convert(table: object, kind: type[T], where: object) -> T:
    try:
        return msgspec.convert(table, kind, strict=False, dec_hook=_quantity)
    except msgspec.ValidationError as error:
        raise explain(error, table, kind, where) from None


def explain(error: Exception, table: Any, kind: type, where: object) -> RungaugeError:
    problem, _, path = str(error).partition(" - at `$")
    path = path.strip(".`")
    prefix = f"{path}." if path else ""
    if unknown := re.search(r"unknown field `(.*)`", problem):
        keys, parent = _keys(kind), re.sub(r"\[\d+\]", "", prefix)
        homes = [dotted for dotted, key in keys.items() if key == unknown[1]]
        siblings = (key for dotted, key in keys.items() if dotted == parent + key)
        fix = f"It belongs at {homes[0]}." if homes else suggest(unknown[1], siblings)
        return RungaugeError(f"{where}: {prefix}{unknown[1]} is not a key. {fix}")
    if missing := re.search(r"missing required field `(.*)`", problem):
        return RungaugeError(f"{where}: {prefix}{missing[1]} is missing. Add it.")
    if problem.startswith("Expected"):
        for key in re.findall(r"\w+", path):
            table = table[int(key) if key.isdigit() else key]
        wanted = problem.partition(", got")[0].replace("`", "").replace(" | null", "").lower()
        problem = f"{wanted}, not {table!r:.60}. Correct it."
    return RungaugeError(f"{where}: {path}: {problem}" if path else f"{where}: {problem}")

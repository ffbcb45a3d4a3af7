"""Quantities as people type and read them."""

import math
import re

from rungauge.errors import RungaugeError

_SECONDS = {"": 1, "ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1}
_SECONDS |= {"m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES: dict[str, float] = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmgt", 1):
    _BYTES |= dict.fromkeys((_prefix, f"{_prefix}b"), 1000**_power)
    _BYTES |= dict.fromkeys((f"{_prefix}i", f"{_prefix}ib"), 1024**_power)

_QUANTITY = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(\S*)\s*", re.ASCII)
_BANDWIDTH = re.compile(
    r"\s*(?P<number>(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*"
    r"(?P<prefix>(?:[kmgt]i?)?)(?P<unit>bits?|bytes?|b)(?P<per>/s|/sec|ps)\s*",
    re.IGNORECASE,
)


def _parse(value: str | float, units: dict[str, float], what: str, example: str) -> float:
    found = _QUANTITY.fullmatch(str(value).lower())
    if found and found[2] in units and math.isfinite(result := float(found[1]) * units[found[2]]):
        return result
    raise RungaugeError(f"{value!r} is not {what}; write it like {example}.")


def seconds(value: str | float) -> float:
    """A bare number is in seconds."""
    return _parse(value, _SECONDS, "a duration", "30s, 500ms or 2h")


def size(value: str | float) -> int:
    """A bare number is in bytes. GB is 10⁹ and GiB 2³⁰."""
    return round(_parse(value, _BYTES, "a size", "500MB or 2GiB"))


def fraction(value: str | float) -> float:
    """A percentage, or a bare fraction of one."""
    return _parse(value, {"": 1, "%": 0.01}, "a share", "1% or 0.01")


def percentage(value: str) -> float:
    """For where a bare 5 could be meant as 5% or as five times."""
    return _parse(value, {"%": 0.01}, "a percentage", "5%")


def hertz(value: str | float) -> float:
    return _parse(value, {"": 1, "hz": 1, "khz": 1000}, "a rate", "100 or 100Hz")


def bandwidth(value: str | float) -> float:
    """Bytes a second. The unit is required, and its case tells bits (Gb/s) from bytes (GB/s)."""
    found = _BANDWIDTH.fullmatch(str(value))
    if found and found["unit"] == "b" and found["prefix"].islower() and found["per"] == "/s":
        raise RungaugeError(
            f"{value!r} could be bits or bytes; write it like 100 Gbit/s or 12 GB/s."
        )
    if found:
        in_bytes = found["unit"] == "B" or found["unit"].lower().startswith("byte")
        rate = float(found["number"]) * _BYTES[found["prefix"].lower()] / (1 if in_bytes else 8)
        if 1 <= rate <= 1e18:
            return rate
        raise RungaugeError(
            f"{value!r} is not a usable bandwidth; give one from 1 B/s to 1e18 B/s."
        )
    raise RungaugeError(
        f"{value!r} is not a bandwidth with a unit; write it like 100 Gbit/s or 12.5 GB/s."
    )


def delay(value: str | float) -> float:
    """For where a bare 5 could be meant as microseconds or as seconds."""
    named = {unit: scale for unit, scale in _SECONDS.items() if unit} | {"\u03bcs": 1e-6}
    return 0.0 if value in (0, "0") else _parse(value, named, "a time with a unit", "5 us or 20 ms")


def _three_digits(value: float, scales: tuple[tuple[float, str], ...]) -> str:
    scale, unit = next((pair for pair in scales if value >= pair[0] * 0.9995), scales[-1])
    scaled = value / scale
    decimals = 0 if scaled >= 99.95 or unit in ("B", "ns") else 1 if scaled >= 9.995 else 2
    return f"{scaled:.{decimals}f} {unit}"


def format_seconds(value: float) -> str:
    if value == 0:
        return "0"
    if value >= 600:
        return _three_digits(value, ((3600, "h"), (60, "min")))
    return _three_digits(value, ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")))


def format_count(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def format_change(seconds: float) -> str:
    return ("−" if seconds < 0 else "+") * bool(seconds) + format_seconds(abs(seconds))


def format_size(value: float) -> str:
    return _three_digits(value, ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")))


def format_bandwidth(bytes_per_s: float) -> str:
    scales = ((1e12, "Tbit/s"), (1e9, "Gbit/s"), (1e6, "Mbit/s"), (1e3, "kbit/s"))
    return _three_digits(8 * bytes_per_s, scales)


def format_ranks(ranks: list[int]) -> str:
    """Such as `rank 3` or `ranks 0–2, 7`."""
    runs: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if runs and runs[-1][-1] == rank - 1:
            runs[-1][1:] = [rank]
        else:
            runs.append([rank])
    listed = ", ".join("–".join(map(str, run)) for run in runs)
    return f"rank {listed}" if len(set(ranks)) == 1 else f"ranks {listed}"


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("s", "ch")) else "s")
    return f"{count:,} {noun if count == 1 else plural}"

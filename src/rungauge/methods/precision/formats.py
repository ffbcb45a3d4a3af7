"""Number formats. Each is a grid: evenly spaced near zero, and perhaps floating further out."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch

from rungauge.methods.arguments import ArgumentError, whole


class Grid(NamedTuple):
    quantum: float  # The spacing near zero.
    mantissa_bits: int  # Further out, only this many bits follow the leading one.
    highest: float
    lowest: float
    infinities: bool

    def floor(self, magnitude: float) -> float:
        magnitude = min(magnitude, -self.lowest)
        spacing = max(self.quantum, 2.0 ** (math.frexp(magnitude)[1] - 1 - self.mantissa_bits))
        return magnitude // spacing * spacing

    def holds(self, other: "Grid") -> bool:
        return (
            self.quantum <= other.quantum
            and self.mantissa_bits >= other.mantissa_bits
            and self.lowest <= other.lowest
            and self.infinities >= other.infinities
        )


@dataclass(frozen=True)
class FixedPoint:
    """Two's complement. The sign is one of the integer bits, so (8, 8) spans −128 to 127.996."""

    integer_bits: int
    fraction_bits: int

    def __post_init__(self) -> None:
        whole("integer_bits", self.integer_bits, 1, 64)
        whole("fraction_bits", self.fraction_bits, 0, 64)

    @property
    def bits(self) -> int:
        return self.integer_bits + self.fraction_bits

    @property
    def grid(self) -> Grid:
        quantum, bound = 2.0**-self.fraction_bits, 2.0 ** (self.integer_bits - 1)
        highest = min(bound - quantum, math.nextafter(bound, 0))
        return Grid(quantum, max(self.bits - 2, 0), highest, -bound, infinities=False)


@dataclass(frozen=True)
class FloatingPoint:
    """As IEEE 754, with subnormals. Without `infinities`, the top exponent holds numbers too,
    all but the one pattern that is NaN, as in fp8's E4M3."""

    exponent_bits: int
    mantissa_bits: int
    infinities: bool = True

    def __post_init__(self) -> None:
        whole("exponent_bits", self.exponent_bits, 2, 8 if self.infinities else 7)
        whole("mantissa_bits", self.mantissa_bits, 1, 23)

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def grid(self) -> Grid:
        bias, last_place = 2 ** (self.exponent_bits - 1) - 1, 2.0**-self.mantissa_bits
        highest = (2 - last_place) * 2.0**bias
        if not self.infinities:
            highest = (2 - 2 * last_place) * 2.0 ** (bias + 1)
        quantum = last_place * 2.0 ** (1 - bias)
        return Grid(quantum, self.mantissa_bits, highest, -highest, self.infinities)


Format = FixedPoint | FloatingPoint
FormatLike = Format | str | torch.dtype

_KNOWN = (
    (FloatingPoint(8, 23), torch.float32, "fp32"),
    (FloatingPoint(8, 7), torch.bfloat16, "bf16"),
    (FloatingPoint(5, 10), torch.float16, "fp16"),
    (FloatingPoint(4, 3, infinities=False), torch.float8_e4m3fn, "fp8", "e4m3", "fp8_e4m3"),
    (FloatingPoint(5, 2), torch.float8_e5m2, "e5m2", "fp8_e5m2"),
)
_NAMED: dict[object, Format] = {
    name: known
    for known, dtype, *names in _KNOWN
    for name in (dtype, str(dtype).removeprefix("torch."), *names)
}
_DOUBLE = torch.finfo(torch.float64)
#: The types that tensors may have.
STORAGE = {dtype: known.grid for known, dtype, *_ in _KNOWN} | {
    torch.float64: Grid(math.ulp(0.0), 52, _DOUBLE.max, _DOUBLE.min, True)
}


def resolve(given: FormatLike) -> Format:
    if isinstance(given, Format):
        return given
    name = given.strip().lower() if isinstance(given, str) else given
    if isinstance(name, str | torch.dtype) and name in _NAMED:
        return _NAMED[name]
    raise ArgumentError(
        f"The format is {given!r}. Use 'bf16', 'fp16', 'e4m3', 'e5m2', "
        "FixedPoint(integer_bits, fraction_bits) or FloatingPoint(exponent_bits, mantissa_bits)."
    )


@cache
def grid_within(format: Format, dtype: torch.dtype) -> Grid:
    """The format's grid, saturating at the furthest values that `dtype` can hold too."""
    grid, storage = format.grid, STORAGE[dtype]
    highest, lowest = (grid.floor(storage.floor(end)) for end in (grid.highest, -grid.lowest))
    return grid._replace(highest=highest, lowest=-lowest)

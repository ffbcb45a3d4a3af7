"""Rounds float32 values onto a grid, in one vectorised pass."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint32

from rungauge.methods.compiler import Array, bits_of, float_of, kernel, part
from rungauge.methods.precision import noise
from rungauge.methods.precision.formats import Grid


class Rule(NamedTuple):
    """Magnitudes below `floating` are multiples of `quantum`. The rest lose `dropped` bits."""

    floating: float32
    quantum: float32
    dropped: uint32
    highest: float32
    deepest: float32
    unchanged: uint32  # The least magnitude, as bits, that passes through: infinity, or NaN.


def rule(grid: Grid) -> Rule:
    kept = min(grid.mantissa_bits, 23)
    floating = grid.quantum * 2.0 ** (kept + 1)
    if floating <= 2 * float(np.finfo(float32).smallest_normal):
        floating = 0  # Its subnormals are float32's, whose bits are already evenly spaced.
    return Rule(
        float32(floating),
        float32(grid.quantum if floating else 1),
        uint32(23 - kept),
        float32(grid.highest),
        float32(-grid.lowest),
        uint32(0x7F800000 + (not grid.infinities)),
    )


@part
def _stochastic(magnitude: Any, rule: Rule, random: uint32) -> Any:
    """Goes up if `random`, as a fraction, is less than the part that is cut off."""
    steps = magnitude * (float32(1) / rule.quantum)
    below = np.floor(steps)
    chance = float32(np.int32(random >> uint32(8))) * float32(2.0**-24)
    even = (below + float32(1) if chance < steps - below else below) * rule.quantum
    dropped = rule.dropped & uint32(31)
    carry = uint32(uint32(~random) >> uint32(8)) >> (uint32(24) - dropped & uint32(31))
    floating = float_of(uint32(bits_of(magnitude) + carry) & uint32(uint32(2**32 - 1) << dropped))
    return even if magnitude < rule.floating else floating


@part
def _nearest(magnitude: Any, rule: Rule) -> Any:
    """Ties go to the even neighbour."""
    even = np.rint(magnitude * (float32(1) / rule.quantum)) * rule.quantum
    bits, unit = bits_of(magnitude), uint32(uint32(1) << (rule.dropped & uint32(31)))
    half = unit >> uint32(1) if bits & unit else uint32(unit - uint32(1)) >> uint32(1)
    floating = float_of(uint32(bits + half) & uint32(-unit))
    return even if magnitude < rule.floating else floating


@part
def _round_all(source: Array, target: Array, first: int, rule: Rule, key: Any) -> None:
    """A negative key asks for the nearest value. LLVM drops the branch that a caller rules out."""
    for i in range(len(source)):
        value = source[i]
        magnitude = min(abs(value), rule.deepest if value < 0 else rule.highest)
        if key < 0:
            rounded = _nearest(magnitude, rule)
        else:
            rounded = _stochastic(magnitude, rule, noise.bits(key, first + i))
        passes = bits_of(abs(value)) >= rule.unchanged
        target[i] = value if passes else np.copysign(rounded, value)


@kernel
def round_stochastically(source: Array, target: Array, first: int, rule: Rule, key: int) -> None:
    """`source` starts at element `first` of its tensor. It is `target`, or apart from it."""
    # The vectorised loop runs only on arrays that are apart, or that LLVM knows to be one.
    if source.ctypes.data == target.ctypes.data:
        _round_all(target, target, first, rule, key & (2**63 - 1))
    else:
        _round_all(source, target, first, rule, key & (2**63 - 1))


@kernel
def round_to_nearest(source: Array, target: Array, rule: Rule) -> None:
    if source.ctypes.data == target.ctypes.data:
        _round_all(target, target, 0, rule, np.int64(-1))
    else:
        _round_all(source, target, 0, rule, np.int64(-1))

"""Refusals of bad arguments, which kernels would otherwise take on trust."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from rungauge.errors import RungaugeError


class ArgumentError(RungaugeError, ValueError):
    """Also a ValueError, which is what PyTorch's and scikit-learn's callers catch."""


def one_of(name: str, value: object, choices: Collection[object]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ArgumentError(f"{name} is {value!r}. Use one of {', '.join(map(repr, choices))}.")


def whole(name: str, value: Any, low: int, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        span = f"from {low} to {high}" if high < math.inf else f"of {low} or more"
        raise ArgumentError(f"{name} is {value!r}. Use a whole number {span}.")
    return int(value)


def number(name: str, value: Any, low: float = 0, below: float = math.inf) -> float:
    if not isinstance(value, Real) or not low <= float(value) < below:
        span = f"from {low} to below {below}" if below < math.inf else f"of {low} or more"
        raise ArgumentError(f"{name} is {value!r}. Use a finite number {span}.")
    return float(value)

"""Losses of a margin, and the slope that a row's step takes."""

import math
from typing import Any

from numpy import float32

from rungauge.methods.compiler import part

NAMES = ("log_loss", "hinge", "squared_hinge", "squared_error")
LOGISTIC, HINGE, SQUARED_HINGE, SQUARED = range(len(NAMES))
_AHEAD = float32(0.2)


@part
def value(loss: int, margin: float, target: float) -> float:
    agreement = margin * target
    if loss == SQUARED:
        return 0.5 * (margin - target) ** 2
    if loss == LOGISTIC:
        return max(-agreement, 0) + math.log(float32(1) + math.exp(float32(-abs(agreement))))
    shortfall = max(1 - agreement, 0)
    return shortfall if loss == HINGE else shortfall**2


@part
def _damping(stiffness: Any) -> Any:
    return max(float32(1) + _AHEAD * stiffness, stiffness)


@part
def slope(loss: int, margin: Any, target: Any, reach: Any) -> Any:
    """The slope for a step that moves the margin by `reach` times it.

    It is taken part of the way along the step, as in implicit SGD. For a small reach that changes
    nothing. For a large one it keeps the step from flying past the row's minimum, at any rate.
    """
    one, two, agreement = float32(1), float32(2), margin * target
    if loss == SQUARED:
        return (margin - target) / _damping(reach)
    if loss == LOGISTIC:
        wrong = one / (one + math.exp(agreement))
        doubt = min(wrong, float32(0.5))
        return -target * wrong / _damping(reach * doubt * (one - doubt))
    if agreement >= one:
        return float32(0)
    if loss == HINGE:
        return -target * min(two * (one - agreement) / reach, one)
    return -target * two * (one - agreement) / _damping(two * reach)

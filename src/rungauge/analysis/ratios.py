"""Ratios of times with their intervals and verdicts, and when enough has been measured."""

import math
from typing import Literal

import numpy as np
from msgspec import Struct

Verdict = Literal["faster", "slower", "same", "inconclusive"]

SAME_WITHIN = 0.02
# One run cannot show how much runs differ, so this much is assumed of a pair of them.
BETWEEN_RUNS = 0.05
FEWEST_ROUNDS = 3
MOST_ROUNDS = 1000
# The look after round n is at the level 0.012 / √n. By simulation, identical work then raises an
# alarm at one or more of the looks up to MOST_ROUNDS in 4.7% of comparisons.
_SPENDING = 0.012
_TIGHT = 0.05


class Comparison(Struct):
    """The second's time over the first's, with its 95% interval, which one pair does not have."""

    measure: Literal["step", "elapsed", "sample", "time to quality", "samples to quality"]
    first_s: float | None  # None where the measure is not a time.
    second_s: float | None
    ratio: float
    low: float | None
    high: float | None
    verdict: Verdict
    note: str
    name: str = ""  # What was compared, where a run holds several things.
    first: str = "A"
    second: str = "B"
    pairs: int | None = None
    axis: str | None = None  # The setting in which two cases of one benchmark differ.

    def exceeds(self, limit: float) -> bool:
        """Whether it is slower by more than the share `limit`, and by more than noise."""
        return self.ratio > 1 + limit and self.low is not None and self.low > 1


def _student(freedom: float, level: float = 0.05) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - level / 2))


def half_width(first: np.ndarray, second: np.ndarray) -> float | None:
    """Of Welch's 95% interval for the logarithm of the ratio of the means."""
    if min(len(first), len(second)) < 2:
        return None
    errors = [float(np.var(side / side.mean(), ddof=1)) / len(side) for side in (first, second)]
    if not sum(errors):
        return 0.0
    freedom = sum(errors) ** 2 / (
        errors[0] ** 2 / (len(first) - 1) + errors[1] ** 2 / (len(second) - 1)
    )
    return _student(freedom) * math.sqrt(sum(errors))


def mean_width(logarithms: np.ndarray, sequential: bool = False) -> float | None:
    """Of the 95% interval for their mean. A sequential one holds however often it is looked at."""
    if (count := len(logarithms)) < 2:
        return None
    level = _SPENDING / math.sqrt(count) if sequential else 0.05
    return _student(count - 1, level) * float(np.std(logarithms, ddof=1)) / math.sqrt(count)


def interval(value: float, width: float | None) -> tuple[float, float] | tuple[None, None]:
    if width is None:
        return None, None
    factor = math.exp(min(width, 20))
    return value / factor, value * factor


def verdict(low: float | None, high: float | None) -> Verdict:
    if low is None or high is None:
        return "inconclusive"
    if low >= 1 - SAME_WITHIN and high <= 1 + SAME_WITHIN:
        return "same"
    return "slower" if low > 1 else "faster" if high < 1 else "inconclusive"


def is_settled(logarithms: np.ndarray) -> bool:
    """Whether these paired log ratios give a verdict, with an interval within ±5%."""
    if len(logarithms) < FEWEST_ROUNDS:
        return False
    width = mean_width(logarithms, sequential=True) or 0
    ends = interval(math.exp(logarithms.mean()), width)
    return width <= _TIGHT and verdict(*ends) != "inconclusive"

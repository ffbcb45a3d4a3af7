"""Runs steps until enough of them are past their warm-up."""

import math
import statistics
from collections.abc import Callable, Sequence

FEWEST_STEPS = 3
_BLOCKS = 20
_CHUNK_S = 0.25
_PATIENCE = 5  # Warm-up may take this many times the measurement's length.
_QUANTILES = 200

Run = Callable[[int], list[float]]  # Takes that many steps, and gives their times.
Agree = Callable[[int], int]  # Gives every rank the first one's number.


def warm_up(times: Sequence[float]) -> int:
    """How many steps lead the rest in blocks that are all clearly slower than the last quarter.

    Later slow steps are part of the result, as they are of a real job.
    """
    size = math.ceil(len(times) / _BLOCKS)
    means = [statistics.fmean(times[at : at + size]) for at in range(0, len(times), size)]
    last = means[-max(2, len(means) // 4) :]
    limit = max(*last, 1.1 * statistics.median(last))
    return size * next(index for index, mean in enumerate(means) if mean <= limit)


def steps_for(
    run: Run, seconds: float, agree: Agree, warm: bool = False
) -> tuple[list[float], int]:
    """The times of at least `seconds` of steady steps, and the number of those before them."""
    times: list[float] = []
    count, cut = 1, 0
    while count:
        times += (chunk := run(count))
        cut = 0 if warm else warm_up(times)
        left = min(seconds - sum(times[cut:]), (1 + _PATIENCE) * seconds - sum(times))
        fit = math.ceil(min(left, max(_CHUNK_S, seconds / 8)) / max(statistics.fmean(chunk), 1e-9))
        lacking = (1 if warm else FEWEST_STEPS) > len(times) - cut
        count = agree(max(min(fit, 8 * count), int(lacking), 0))
    return times[cut:], cut


def quantiles(times: Sequence[float]) -> list[float]:
    """All of them in order, or evenly spaced ones."""
    ordered, count = sorted(times), min(len(times), _QUANTILES)
    return [float(f"{ordered[int((n + 0.5) * len(times) / count)]:.4g}") for n in range(count)]

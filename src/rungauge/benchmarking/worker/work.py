"""What a workload hands to the timing loop."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass
class Work:
    """The amounts are those of one call of `step`, on this process's device."""

    step: Callable[[], object]
    samples: int | None = None
    flops: float | None = None
    bytes: float | None = None
    repeats: int = 1  # The operations in a step, where one is too short to time.
    count_flops: Callable[[], float] | None = None  # Takes a step of its own.
    # Runs after the timing. It raises `Invalid`, or may return a warning.
    check: Callable[[], str | None] = lambda: None

"""Vectorised building blocks for ragged data."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


def offsets(counts: Ints) -> Ints:
    """Where each of these consecutive runs starts, and where the last one ends."""
    found = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=found[1:])
    return found


def expand(counts: Ints) -> tuple[Ints, Ints]:
    """For runs of these lengths, each element's run and its place within it."""
    runs = np.repeat(np.arange(len(counts)), counts)
    return runs, np.arange(len(runs)) - offsets(counts)[runs]


def totals(keys: Ints, values: Floats, size: int = 0) -> Floats:
    """The sum of the values for every key from zero on."""
    return np.bincount(keys, values, size).astype(np.float64, copy=False)


def sum_by(keys: Ints, values: Floats) -> tuple[Ints, Floats]:
    """The distinct keys in order, and the sum of each one's positive values."""
    if len(keys) and keys.max() < 8 * len(keys):
        sums = totals(keys, values)
        present = np.flatnonzero(sums)
        return present, sums[present]
    distinct, which = np.unique(keys, return_inverse=True)
    return distinct, totals(which, values)


def scramble(values: Ints) -> Ints:
    """A fixed hash of 53 bits, with SplitMix64's constants."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray((mixed ^ mixed >> np.uint64(31)) >> np.uint64(11), np.int64)

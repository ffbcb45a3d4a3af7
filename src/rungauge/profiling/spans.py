"""Turns begin and end records into spans, a whole batch at a time."""

import numpy as np
from numpy.typing import NDArray

from rungauge.run.tables import Column

OPEN = np.iinfo(np.int64).max
LOST = -1

Mask = NDArray[np.bool_]


def pair(keys: Column, times: Column, begins: Mask) -> tuple[Column, Mask]:
    """For records in the order written: the index of each begin's end, and the ends with no begin.

    A key is an address that is in use from a begin to its end, so the two alternate. A begin that
    another follows has LOST its end; one that nothing follows is OPEN.
    """
    by_time = np.argsort(times, kind="stable")
    order = by_time[np.argsort(keys[by_time], kind="stable")]
    followed = np.flatnonzero((np.diff(keys[order]) == 0) & begins[order[:-1]])
    this, following = order[followed], order[followed + 1]
    ends = np.full(len(order), OPEN)
    ends[this] = np.where(begins[following], LOST, following)
    stray = ~begins
    stray[following] = False
    return ends[begins], stray

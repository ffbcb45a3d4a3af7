"""Which event lies inside which, a whole batch at a time."""

import numpy as np
from numpy.typing import NDArray

from rungauge.run.tables import NULL, Column, Columns


def parents(threads: Column, moments: Column, ends: Column) -> NDArray[np.intp]:
    """For spans ordered by thread and start: the latest earlier one still open at each `moment`.

    Every span between a span and its candidate has already ended, so a rejected candidate's own
    candidate can be tried next. That doubles the distance covered in each round.
    """
    candidate = np.arange(len(moments)) - 1
    candidate[np.flatnonzero(np.diff(threads)) + 1] = -1
    pending = np.flatnonzero(candidate >= 0)
    while len(pending):
        pending = pending[ends[candidate[pending]] <= moments[pending]]
        candidate[pending] = candidate[candidate[pending]]
        pending = pending[candidate[pending] >= 0]
    return candidate


def link(events: Columns, parent: NDArray[np.intp], encloses: NDArray[np.bool_], held: int) -> None:
    """Fills in `parent_gap` and `child_ns`. The first `held` events began in earlier batches."""
    ids, durations = events["id"], events["duration_ns"]
    gaps = np.where(parent >= 0, ids - ids[parent], NULL)
    if held:
        gaps[:held] = events["parent_gap"][:held]
    events["parent_gap"] = gaps
    counted = np.flatnonzero((parent >= 0) & (durations != NULL) & encloses)
    inside = np.bincount(parent[counted], durations[counted], len(ids))
    events["child_ns"] = events["child_ns"] + inside.astype(np.int64)


def inherited(values: Column, parent: NDArray[np.intp]) -> Column:
    """Each NULL takes the value of its nearest ancestor that has one."""
    values, above = values.copy(), parent.copy()
    pending = np.flatnonzero((values == NULL) & (above >= 0))
    while len(pending):
        values[pending], above[pending] = values[above[pending]], above[above[pending]]
        pending = pending[(values[pending] == NULL) & (above[pending] >= 0)]
    return values


def depths(parent: NDArray[np.intp]) -> Column:
    depth, above = (parent >= 0).astype(np.int64), parent.copy()
    pending = np.flatnonzero(above >= 0)
    while len(pending):
        depth[pending] += depth[above[pending]]
        above[pending] = above[above[pending]]
        pending = pending[above[pending] >= 0]
    return depth

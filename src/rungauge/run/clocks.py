"""Aligns the clocks of nodes more finely than their wall clocks do."""

from collections.abc import Mapping

import numpy as np

from rungauge.run.tables import Column

# Calls that no rank leaves before every rank has entered, and that end on the host.
BLOCKING = r"(gloo|mpi|ucc):(all_reduce|barrier|all_gather.*|all_to_all)"
BLOCKING += r"|MPI_(Allreduce|Barrier|Allgather|Alltoall)"

Calls = tuple[Column, Column, Column]  # Call ids, starts and ends on one node's clock.


def offset_between(reference: Calls, other: Calls) -> int | None:
    """What to add to the other node's clock, or None if the two shared no call.

    Ranks leave such a call at about the same moment, and none leaves before the last has entered.
    The first gives the estimate and the second its bounds.
    """
    _, ours, theirs = np.intersect1d(reference[0], other[0], return_indices=True)
    if not len(ours):
        return None
    estimate = np.median(reference[2][ours] - other[2][theirs])
    low = (reference[1][ours] - other[2][theirs]).max()
    high = (reference[2][ours] - other[1][theirs]).min()
    return int(np.clip(estimate, low, high) if low <= high else estimate)


def align(calls: Mapping[str, Calls]) -> dict[str, int]:
    """Offsets for every node that calls connect, directly or not, to the first."""
    offsets = dict.fromkeys(list(calls)[:1], 0)
    pending = list(offsets)
    while pending and len(offsets) < len(calls):
        reference = pending.pop()
        for node in calls.keys() - offsets.keys():
            if (offset := offset_between(calls[reference], calls[node])) is not None:
                offsets[node] = offsets[reference] + offset
                pending.append(node)
    return offsets

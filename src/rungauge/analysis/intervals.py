"""Sets of moments, and how much of them falls between any two times."""

import numpy as np
from numpy.typing import NDArray

from rungauge.run.tables import Column, distinct

Mask = NDArray[np.bool_]


def disjoint(starts: Column, ends: Column) -> tuple[NDArray[np.intp], Column, Column]:
    """Their order by start, and in that order the part of each that no earlier one covers."""
    order = np.argsort(starts, kind="stable")
    starts, reach = starts[order], np.maximum.accumulate(ends[order])
    starts[1:] = np.maximum(starts[1:], reach[:-1])
    return order, starts, np.maximum(reach, starts)


class Cover:
    """The union of some intervals, kept as sorted ones that do not touch."""

    def __init__(self, starts: Column, ends: Column) -> None:
        _, starts, ends = disjoint(starts, ends)
        starts, ends = starts[ends > starts], ends[ends > starts]
        opens = np.ones(len(starts), bool)
        opens[1:] = starts[1:] > ends[:-1]
        self.starts, self.ends = starts[opens], ends[np.roll(opens, -1)]
        self._before = np.concatenate(([0], np.cumsum(self.ends - self.starts)))

    def __len__(self) -> int:
        return len(self.starts)

    def __or__(self, other: "Cover") -> "Cover":
        return Cover(np.append(self.starts, other.starts), np.append(self.ends, other.ends))

    def _until(self, moments: Column) -> Column:
        whole = np.searchsorted(self.ends, moments, "right")
        begun = np.append(self.starts, np.iinfo(np.int64).max)[whole]
        covered: Column = self._before[whole] + moments - np.minimum(begun, moments)
        return covered

    def within(self, starts: Column, ends: Column) -> Column:
        return self._until(ends) - self._until(starts) if len(self) else np.zeros_like(starts)

    def without(self, other: "Cover", starts: Column, ends: Column) -> Column:
        """How much of each window this covers and the other does not."""

        def until(moments: Column) -> Column:
            whole = np.searchsorted(self.ends, moments, "right")
            begun = np.minimum(np.append(self.starts, np.iinfo(np.int64).max)[whole], moments)
            return np.asarray(before[whole] + moments - begun - other.within(begun, moments))

        free = self.ends - self.starts - other.within(self.starts, self.ends)
        before = np.append(0, np.cumsum(free))
        return until(ends) - until(starts)

    def holds(self, moments: Column) -> Mask:
        latest = np.searchsorted(self.starts, moments, "right")
        return np.asarray(moments < np.append(np.iinfo(np.int64).min, self.ends)[latest])

    def gaps(self, starts: Column, ends: Column) -> tuple[NDArray[np.intp], Column, Column]:
        """What is not covered of sorted, disjoint windows: each gap's window, start and end."""
        edges = distinct(np.concatenate((starts, ends, self.starts, self.ends)))
        window = np.searchsorted(starts, edges[:-1], "right") - 1
        free = (window >= 0) & (edges[:-1] < ends[window]) & ~self.holds(edges[:-1])
        return window[free], edges[:-1][free], edges[1:][free]


class Labelled:
    """Disjoint intervals, each with one of `count` labels. Label 0 has all that is left."""

    def __init__(self, starts: Column, ends: Column, labels: Column, count: int) -> None:
        self.covers = [Cover(starts[labels == n], ends[labels == n]) for n in range(1, count)]

    def at(self, moments: Column) -> Column:
        labels = np.zeros(len(moments), np.int64)
        for label, cover in enumerate(self.covers, 1):
            if len(cover):
                labels[cover.holds(moments)] = label
        return labels

    def within(self, starts: Column, ends: Column) -> Column:
        """A row for each window, and a column for each label."""
        lengths = np.zeros((len(starts), len(self.covers) + 1), np.int64, order="F")
        for label, cover in enumerate(self.covers, 1):
            if len(cover):
                lengths[:, label] = cover.within(starts, ends)
        lengths[:, 0] = ends - starts - lengths.sum(axis=1)
        return lengths

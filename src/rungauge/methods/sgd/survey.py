"""One parallel pass that both checks the data and measures each feature's scale."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import uint64
from scipy import sparse

from rungauge.methods.arguments import ArgumentError
from rungauge.methods.compiler import Array, kernel, prefetch
from rungauge.methods.sgd.crew import Crew
from rungauge.methods.sgd.rows import CACHED_FEATURES, Dense, Rows, Sparse

LARGEST = 1e12  # Descent keeps products of a feature and a target in float32.
_MOST_FEATURES = 2**31
_AHEAD = uint64(48)


@kernel
def _sparse_sums(rows: Sparse, start: int, stop: int, sums: Array) -> bool:
    """Adds each feature's count and squares. False if a column is out of range."""
    far = len(sums) > CACHED_FEATURES
    for k in range(uint64(start), uint64(stop)):
        if far:
            prefetch(sums, (rows.columns[min(k + _AHEAD, uint64(stop - 1))], 0))
        j, x = uint64(rows.columns[k]), np.float32(rows.values[k])
        if j >= uint64(len(sums)):
            return False
        sums[j, 0] += np.float32(1)
        sums[j, 1] += x * x
    return True


@kernel
def _dense_sums(values: Array, start: int, stop: int, sums: Array, squares: Array) -> None:
    for i in range(start, stop):
        for j in range(len(sums)):
            x = np.float64(values[i, j])
            sums[j] += x
            squares[j] += x * x


@dataclass
class Scales:
    """Sums over all the rows seen so far, for each feature."""

    rows: int
    counts: Array
    sums: Array | None  # None once sparse rows were seen, as those cannot be centred.
    squares: Array

    def __add__(self, other: "Scales") -> "Scales":
        sums = None if self.sums is None or other.sums is None else self.sums + other.sums
        return Scales(
            self.rows + other.rows, self.counts + other.counts, sums, self.squares + other.squares
        )

    def centre(self, wanted: bool) -> Array:
        if wanted and self.sums is not None:
            return self.sums / self.rows
        return np.zeros(len(self.squares))

    def spread(self, centre: Array) -> tuple[Array, Array]:
        """Each feature's mean square where it occurs, and the share of rows in which it does."""
        counts = np.maximum(self.counts, np.float32(1))
        typical = self.squares / counts
        if self.sums is not None:
            typical = np.maximum(typical - centre**2, 1e-10 * typical)
        present = typical > 1e-24
        return np.where(present, typical, np.float32(1)), present * counts / np.float32(self.rows)


def _frozen(array: Array) -> Array:
    """Numba would compile once for read-only arrays, such as joblib's, and again for the rest."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def as_rows(X: Any, centre: Array) -> Rows:
    if sparse.issparse(X):
        return Sparse(_frozen(X.data), _frozen(X.indices), _frozen(X.indptr))
    return Dense(_frozen(X), centre.astype(X.dtype))


def check_starts(X: Any) -> None:
    starts, stored = X.indptr, min(len(X.data), len(X.indices))
    ordered = len(starts) == X.shape[0] + 1 and starts[0] == 0 and (starts[1:] >= starts[:-1]).all()
    if not ordered or starts[-1] > stored:
        raise ArgumentError("X's indptr does not divide its entries into rows. Build X again.")
    if X.shape[1] > _MOST_FEATURES:
        raise ArgumentError(f"X has {X.shape[1]} features. Hash them into at most 2**31.")


def start(X: Any, crew: Crew) -> Callable[[], Scales]:
    """The caller is free until it calls the result, for such serial work as encoding labels."""
    count, features = X.shape
    if is_sparse := sparse.issparse(X):
        check_starts(X)

    def measure(first: int, last: int) -> Scales:
        if not is_sparse:
            sums, squares = np.zeros(features), np.zeros(features)
            _dense_sums(_frozen(X), first, last, sums, squares)
            return Scales(last - first, np.full(features, last - first, np.float32), sums, squares)
        sums, rows = np.zeros((features, 2), np.float32), as_rows(X, None)
        assert isinstance(rows, Sparse)
        if not _sparse_sums(rows, int(X.indptr[first]), int(X.indptr[last]), sums):
            raise ArgumentError(f"X has a column index outside 0 to {features - 1}. Build X again.")
        return Scales(last - first, sums[:, 0], None, sums[:, 1])

    # Past 2**24, adding one to a float32 count would change nothing.
    parts = crew.start(measure, count, max(crew.size, count >> 23))

    def finish() -> Scales:
        first, *others = parts()
        scales = sum(others, first)
        if not (sound := scales.squares <= LARGEST**2 * scales.counts).all():
            raise ArgumentError(
                f"Column {sound.argmin()} of X contains NaN, infinity or values beyond "
                f"{LARGEST:g}. Impute or rescale it."
            )
        return scales

    return finish

"""Mends the two things in real columns that scaling by their variance does not: an offset in a
sparse matrix, such as a year, and outliers that make every other value look the same."""

from typing import Any

import numpy as np
from scipy import sparse

from rungauge.methods.compiler import Array
from rungauge.methods.sgd.survey import Scales

_FEWEST = 20  # Values from which a column's usual spread is judged.
_SAMPLED = 128
_OFFSET = 3  # Deviations from zero.
_DOMINANT = 10  # A root mean square this many times the usual spread is the outliers' doing.


def without_offsets(X: Any, scales: Scales) -> tuple[Any, Array] | None:
    """A copy of sparse `X` and what it lacks. A column with no zeros stays sparse when centred."""
    count = X.shape[0]
    if count < _FEWEST or not len(full := np.flatnonzero(scales.counts >= count)):
        return None
    columns = X[:, full]
    columns.sum_duplicates()
    values, offsets = columns.toarray(), np.zeros(X.shape[1], X.dtype)
    middle, deviation = np.median(values, axis=0), values.std(axis=0)
    offsets[full] = middle * (values.all(axis=0) & (abs(middle) > _OFFSET * deviation))
    if not offsets.any():
        return None
    X = X.copy()
    X.sum_duplicates()
    X.data -= offsets[X.indices]
    return X, offsets


def _usual_spread(distances: Array) -> Array:
    """For each column, what nine tenths of its distances other than zero stay within; or NaN."""
    counts = np.count_nonzero(distances, axis=0)
    places = len(distances) - 1 - counts // 10
    spread = np.sort(distances, axis=0)[places, np.arange(distances.shape[1])]
    return np.where(counts >= _FEWEST, spread, np.nan)


def ignore_outliers(X: Any, scales: Scales) -> None:
    """Gives such a column the scale of its usual values. Steps on the rest shorten themselves."""
    rows = slice(None, None, max(X.shape[0] // _SAMPLED, 1) | 1)
    squares = scales.squares / np.maximum(scales.counts, 1)
    if sparse.issparse(X):
        entries = abs(X.data[:: max(X.nnz // _SAMPLED, 1)])
        usual = np.median(entries) if len(entries) else 0
        if not len(columns := np.flatnonzero(squares > (_DOMINANT * usual) ** 2)):
            return
        columns = columns[scales.counts[columns] * _SAMPLED >= _FEWEST * scales.rows / 2]
        sample, middle = X[rows][:, columns].toarray(), np.zeros(len(columns))
    else:
        columns, sample = np.arange(X.shape[1]), X[rows]
        middle = np.sort(sample, axis=0)[len(sample) // 2].astype(float)
    spread = _usual_spread(abs(sample - middle))
    variance = squares[columns] - scales.centre(True)[columns] ** 2
    ruled = variance > (_DOMINANT * spread) ** 2
    columns, middle = columns[ruled], middle[ruled]
    scales.squares[columns] = (spread[ruled] ** 2 + middle**2) * scales.counts[columns]
    if scales.sums is not None:
        scales.sums[columns] = middle * scales.rows

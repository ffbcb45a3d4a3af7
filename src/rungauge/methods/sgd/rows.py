"""Sparse and dense rows, behind the few operations that descent needs.

Arrays over features have one more element, last, for the intercept.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy import float32, uint32, uint64

from rungauge.methods.compiler import OPTIONS, Array, overload, prefetch

CACHED_FEATURES = 100_000  # With more, a model outgrows the second cache.
_LINE = 64
_LINES_AHEAD = 64  # The hardware follows a longer row by itself.
# Sums may be reordered into vector lanes. Nothing is assumed about NaN.
_REORDERING = OPTIONS | {"fastmath": {"reassoc", "contract"}, "forceinline": True}


class Sparse(NamedTuple):
    values: Array
    columns: Array
    starts: Array


class Dense(NamedTuple):
    """Centred as they are read, which keeps the intercept from fighting the other weights."""

    values: Array
    centre: Array


Rows = Sparse | Dense


def _either(sparse: Callable[..., Any], dense: Callable[..., Any]) -> Callable[..., Any]:
    def operation(*arguments: Any) -> Any:
        raise NotImplementedError("Only kernels can call this.")

    @overload(operation, jit_options=_REORDERING, strict=False)
    def _(rows: Any, *arguments: Any) -> Any:
        return sparse if rows.instance_class is Sparse else dense

    return operation


def _sparse_look(rows: Sparse, i: int, weights: Array, rates: Array) -> tuple[Any, Any]:
    """Two entries at a time, into separate sums, so that each need not wait for the last."""
    margin = reach = odd_margin = odd_reach = float32(0)
    k, stop, one = uint64(rows.starts[i]), uint64(rows.starts[i + 1]), uint64(1)
    while k < stop:
        j, x = uint32(rows.columns[k]), float32(rows.values[k])
        margin += weights[j] * x
        reach += rates[j] * x * x
        if (k := k + one) == stop:
            break
        j, x = uint32(rows.columns[k]), float32(rows.values[k])
        odd_margin += weights[j] * x
        odd_reach += rates[j] * x * x
        k += one
    return margin + odd_margin, reach + odd_reach


def _dense_look(rows: Dense, i: int, weights: Array, rates: Array) -> tuple[Any, Any]:
    margin = reach = float32(0)
    for j in range(len(rows.centre)):
        x = float32(rows.values[i, j] - rows.centre[j])
        margin += weights[j] * x
        reach += rates[j] * x * x
    return margin, reach


def _sparse_move(
    rows: Sparse, i: int, slope: Any, weights: Array, rates: Array, squares: Array
) -> None:
    for k in range(uint64(rows.starts[i]), uint64(rows.starts[i + 1])):
        j, gradient = uint32(rows.columns[k]), slope * float32(rows.values[k])
        weights[j] -= rates[j] * gradient
        squares[j] += gradient * gradient


def _dense_move(
    rows: Dense, i: int, slope: Any, weights: Array, rates: Array, squares: Array
) -> None:
    for j in range(len(rows.centre)):
        gradient = slope * float32(rows.values[i, j] - rows.centre[j])
        weights[j] -= rates[j] * gradient
        squares[j] += gradient * gradient


def _sparse_fetch(rows: Sparse, soon: int, later: int) -> None:
    prefetch(rows.starts, later)
    start, stop = rows.starts[soon], rows.starts[soon + 1]
    step = _LINE // rows.values.itemsize
    for k in range(start, stop + step - 1, step):
        prefetch(rows.values, k)
        prefetch(rows.columns, k)


def _sparse_expect(rows: Sparse, i: int, weights: Array, rates: Array, squares: Array) -> None:
    if len(weights) > CACHED_FEATURES:
        for k in range(uint64(rows.starts[i]), uint64(rows.starts[i + 1])):
            j = uint32(rows.columns[k])
            prefetch(weights, j)
            prefetch(rates, j)
            prefetch(squares, j)


def _dense_expect(rows: Dense, i: int, weights: Array, rates: Array, squares: Array) -> None:
    pass


def _dense_fetch(rows: Dense, soon: int, later: int) -> None:
    step = _LINE // rows.values.itemsize
    for j in range(0, min(len(rows.centre) + step - 1, _LINES_AHEAD * step), step):
        prefetch(rows.values, (soon, j))


#: Row i's dot product with the weights, and how far a unit slope would move that.
look = _either(_sparse_look, _dense_look)
#: Steps against the row's gradient, and adds its squares to AdaGrad's sums.
move = _either(_sparse_move, _dense_move)
#: Rows come in a shuffled order that no hardware prefetcher can guess.
fetch = _either(_sparse_fetch, _dense_fetch)
#: Asks for the next row's features of a model that is too large for the cache.
expect = _either(_sparse_expect, _dense_expect)

"""A thread's work: step through a batch of rows, then settle up with the shared model.

Rows pay only for their own features. What concerns every feature (the penalty, new rates, the
average, other threads' steps) is one vectorised sweep for each batch.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from rungauge.methods.compiler import Array, kernel, part, prefetch
from rungauge.methods.sgd import losses
from rungauge.methods.sgd.rows import Rows, expect, fetch, look, move

_SOON, _LATER = 4, 12  # How many rows ahead to fetch a row's entries, and where they lie.
_MOST_CURVATURE = 0.01


class Data(NamedTuple):
    targets: Array
    importance: Array
    loss: int
    intercept: float32  # The constant feature: one, or zero for no intercept.


class Order(NamedTuple):
    """Position p is row (first + p × stride) mod n, so a shuffle needs no table and no thread."""

    first: int
    stride: int


class Shared(NamedTuple):
    """Every thread writes these, without locks."""

    weights: Array
    average: Array
    owed: Array  # The L1 shrinkage that each weight could have had so far,
    paid: Array  # and what it has had, with its sign (Tsuruoka et al., 2009).
    clock: Array  # One element: the rows seen so far.


class Private(NamedTuple):
    weights: Array  # The shared weights as last read, plus this thread's own steps since.
    base: Array  # The shared weights as last read.
    rates: Array
    squares: Array


class Schedule(NamedTuple):
    """1 / rate = scale × √(prior + squares) with AdaGrad, and else (1 + t / patience)^power / eta;
    plus l2 × t where the penalty's curvature is `counted`.

    A thread's own rate is that over `share`.
    """

    adagrad: bool
    scale: Array
    prior: Array
    boost: float  # Divides `scale`.
    eta: float
    patience: float
    power: float
    counted: float
    l1: float
    l2: float
    threads: float  # Each thread sums the squares of only its own rows.
    share: Array  # Of a thread's own steps, the part that reaches the shared weights.


@part
def _later(row: int, stride: int, count: int) -> int:
    row += stride
    return row - count if row >= count else row


@kernel
def step_rows(
    rows: Rows, data: Data, order: Order, start: int, stop: int, seen: Array, own: Private, lag: Any
) -> None:
    """Reads margins from `seen`, and steps `own.weights`, which usually is the same array.

    Where it is not, a row cannot see the steps before it, and allows for `lag` others like itself.
    """
    count, bias = len(data.targets), len(seen) - 1
    weights, _, rates, squares = own
    i = (order.first + start * order.stride) % count
    soon, later = (i + _SOON * order.stride) % count, (i + _LATER * order.stride) % count
    for _ in range(start, stop):
        fetch(rows, soon, later)
        prefetch(data.targets, later)
        prefetch(data.importance, later)
        expect(rows, _later(i, order.stride, count), seen, rates, squares)
        margin, reach = look(rows, i, seen, rates)
        margin += seen[bias] * data.intercept
        reach += rates[bias] * data.intercept
        importance = data.importance[i]
        slope = importance * losses.slope(
            data.loss, margin, data.targets[i], importance * reach * lag
        )
        if slope != 0:
            move(rows, i, slope, weights, rates, squares)
            weights[bias] -= rates[bias] * slope * data.intercept
            squares[bias] += slope * slope
        i, soon = _later(i, order.stride, count), _later(soon, order.stride, count)
        later = _later(later, order.stride, count)


@kernel
def set_rates(own: Private, schedule: Schedule, time: float) -> None:
    rates, squares, scale, prior = own.rates, own.squares, schedule.scale, schedule.prior
    curvature, share = float32(schedule.counted * schedule.l2 * time), schedule.share
    inverse = float32((1 + time / schedule.patience) ** schedule.power / schedule.eta)
    if schedule.adagrad:
        threads, relief = float32(schedule.threads), float32(1 / schedule.boost)
        for j in range(len(rates)):
            seen = relief * scale[j] * np.sqrt(prior[j] + threads * squares[j])
            rates[j] = float32(1) / (share[j] * (seen + curvature))
        inverse = relief * scale[-1] * np.sqrt(prior[-1] + threads * squares[-1])
    else:
        for j in range(len(rates)):
            rates[j] = float32(1) / (share[j] * (inverse + curvature))
    # The intercept has no penalty, so a strong one must not hold it back.
    capped = float32(min(schedule.counted * schedule.l2, _MOST_CURVATURE) * time)
    rates[-1] = float32(1) / (share[-1] * (inverse + capped))


@part
def _reread(shared: Shared, own: Private) -> None:
    for j in range(len(own.base)):
        own.weights[j] = own.base[j] = shared.weights[j]


@kernel
def settle(shared: Shared, own: Private, schedule: Schedule, batch: int) -> None:
    """Adds the batch's steps to the shared weights, applies its penalty, and rereads them."""
    weights, average, rates = shared.weights, shared.average, own.rates
    before = shared.clock[0]
    shared.clock[0] = now = before + batch
    recent = float32(1 - (before / now) ** 3)  # Weighs the iterate of time t by t².
    share, bias = schedule.share, len(weights) - 1
    l1, l2 = float32(schedule.l1 * batch), float32(schedule.l2 * batch)
    mine, base = own.weights, own.base
    if len(base):  # Otherwise the rows stepped the shared weights themselves.
        for j in range(len(weights)):
            weights[j] += (mine[j] - base[j]) * share[j]
    for j in range(bias):
        stepped = weights[j]
        weights[j] = shrunk = stepped / (float32(1) + l2 * share[j] * rates[j])
        average[j] += recent * (float32(0.5) * (stepped + shrunk) - average[j])
    average[bias] += recent * (weights[bias] - average[bias])
    if l1:
        owed, paid = shared.owed, shared.paid
        for j in range(bias):
            owed[j] += l1 * share[j] * rates[j]
            sign = np.sign(weights[j])
            due = min(max(owed[j] + sign * paid[j], float32(0)), abs(weights[j]))
            weights[j] -= sign * due
            paid[j] -= sign * due
    _reread(shared, own)
    set_rates(own, schedule, now)


@kernel
def descend(
    rows: Rows,
    data: Data,
    order: Order,
    start: int,
    stop: int,
    batch: int,
    shared: Shared,
    own: Private,
    schedule: Schedule,
) -> None:
    """One thread's share of an epoch, in batches of nearly equal size."""
    _reread(shared, own)
    count = stop - start
    batches = (count + batch - 1) // batch
    for turn in range(batches):
        first, last = start + count * turn // batches, start + count * (turn + 1) // batches
        step_rows(rows, data, order, first, last, own.weights, own, float32(1))
        settle(shared, own, schedule, last - first)


@kernel
def total_loss(rows: Rows, data: Data, start: int, stop: int, weights: Array) -> float:
    total, bias = 0.0, weights[-1] * data.intercept
    for i in range(start, stop):
        margin, _ = look(rows, i, weights, weights)
        total += data.importance[i] * losses.value(data.loss, margin + bias, data.targets[i])
    return total

"""Optimizer steps that read and write each value once: widen, update in float32, round back.

One call serves many tensors, through a table of their addresses. bf16 travels as uint16.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy import float32, uint32

from rungauge.methods import team
from rungauge.methods.compiler import (
    OPTIONS,
    Array,
    bits_of,
    float_of,
    kernel,
    overload,
    part,
    pointer_to,
    types,
)
from rungauge.methods.precision import noise
from rungauge.methods.precision.update import THIRD, AdamRule, SgdRule, Update

_GRAIN = 1 << 17
_START, _STOP, _KEY, _WEIGHTS, _GRADIENTS, _STATE = range(6)
_ELEMENT = {torch.bfloat16: np.uint16(0), torch.float32: float32(0)}


def _widened(stored: Any) -> Any:
    raise NotImplementedError


def _narrowed(value: Any, random: Any, like: Any) -> Any:
    """Adds 16 random bits below bf16's last place, and cuts them off."""
    raise NotImplementedError


@overload(_widened, jit_options=OPTIONS)
def _widened_for(stored: Any) -> Any:
    def from_bf16(stored: Any) -> Any:
        return float_of(uint32(stored) << uint32(16))

    def unchanged(stored: Any) -> Any:
        return stored

    return from_bf16 if stored == types.uint16 else unchanged


@overload(_narrowed, jit_options=OPTIONS)
def _narrowed_for(value: Any, random: Any, like: Any) -> Any:
    def to_bf16(value: Any, random: Any, like: Any) -> Any:
        bits = bits_of(value)
        return np.uint16((uint32(bits + random) if value == value else bits) >> uint32(16))

    def unchanged(value: Any, random: Any, like: Any) -> Any:
        return value

    return to_bf16 if like == types.uint16 else unchanged


@part
def _draws(key: int, index: int) -> tuple[Any, Any, Any]:
    """Three values of 16 bits from one hash. Each is uniform, which is all that rounding needs."""
    bits, half = noise.bits(key, index), uint32(16)
    return bits & uint32(0xFFFF), bits >> half, uint32(bits * uint32(THIRD)) >> half


@part
def _span(row: Array, start: int, stop: int) -> tuple[int, int]:
    return max(start, row[_START]) - row[_START], min(stop, row[_STOP]) - row[_START]


@kernel
def _adamw(
    table: Array, rules: Array, start: int, stop: int, weight: Any, gradient: Any, peak: Any
) -> None:
    """`weight` and `gradient` give only their types. `peak` is None without AMSGrad."""
    state = np.uint16(0)
    for tensor in range(len(table)):
        row, key = table[tensor], table[tensor, _KEY]
        kept, beta1, fresh1, beta2, fresh2, step_size, eps = rules[tensor]
        weights, gradients = (
            pointer_to(row[_WEIGHTS], weight),
            pointer_to(row[_GRADIENTS], gradient),
        )
        means, squares = pointer_to(row[_STATE], state), pointer_to(row[_STATE + 1], state)
        peaks = pointer_to(row[-1], state)
        for i in range(*_span(row, start, stop)):
            for_weight, for_mean, for_square = _draws(key, i)
            slope = _widened(gradients[i])
            mean = beta1 * _widened(means[i]) + fresh1 * slope
            square = beta2 * _widened(squares[i]) + fresh2 * slope * slope
            means[i] = _narrowed(mean, for_mean, state)
            squares[i] = _narrowed(square, for_square, state)
            if peak is not None:
                square = max(square, _widened(peaks[i]))
                peaks[i] = _narrowed(square, for_square, state)
            moved = kept * _widened(weights[i]) - step_size * mean / (np.sqrt(square) + eps)
            weights[i] = _narrowed(moved, for_weight, weight)


@kernel
def _sgd(
    table: Array, rules: Array, start: int, stop: int, weight: Any, gradient: Any, buffer: Any
) -> None:
    """`buffer` is None without momentum."""
    state = np.uint16(0)
    for tensor in range(len(table)):
        row, key = table[tensor], table[tensor, _KEY]
        sign, decay, momentum, fresh, of_slope, of_velocity, lr = rules[tensor]
        weights, gradients = (
            pointer_to(row[_WEIGHTS], weight),
            pointer_to(row[_GRADIENTS], gradient),
        )
        velocities = pointer_to(row[-1], state)
        for i in range(*_span(row, start, stop)):
            for_weight, for_velocity, _ = _draws(key, i)
            value = _widened(weights[i])
            slope = sign * _widened(gradients[i]) + decay * value
            if buffer is not None:
                velocity = momentum * _widened(velocities[i]) + fresh * slope
                velocities[i] = _narrowed(velocity, for_velocity, state)
                slope = of_slope * slope + of_velocity * velocity
            weights[i] = _narrowed(value - lr * slope, for_weight, weight)


_KERNELS: dict[type, tuple[Callable[..., None], int]] = {AdamRule: (_adamw, 5), SgdRule: (_sgd, 3)}


def apply(updates: Sequence[Update]) -> None:
    """All have the same kind of rule, and the same types and number of tensors."""
    rows, total = [], 0
    for tensors, _, key in updates:
        stop = total + tensors[0].numel()
        rows.append((total, stop, key, *[tensor.data_ptr() for tensor in tensors]))
        total = stop
    table, rules = np.array(rows, np.int64), np.array([u.rule for u in updates], float32)
    tensors, rule, _ = updates[0]
    step, most_tensors = _KERNELS[type(rule)]
    kinds = (
        *(_ELEMENT[tensor.dtype] for tensor in tensors[:2]),
        True if len(tensors) == most_tensors else None,
    )
    team.split(lambda start, stop: step(table, rules, start, stop, *kinds), total, _GRAIN)

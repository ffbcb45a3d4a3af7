"""Optimizer steps that read and write each value once: widen, update in float32, round back.

One call serves many tensors, through a table of their addresses. Values go in pairs: two bf16 are
one uint32, which a shift and a mask part for less than widening each would cost.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy import float32, uint32
from torch import Tensor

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
    prefetch,
    types,
)
from rungauge.methods.precision.update import SECOND, THIRD, AdamRule, SgdRule, Update

_GRAIN = 1 << 16  # Pairs.
_START, _STOP, _STRIDE, _FIRST, _WEIGHTS, _GRADIENTS, _STATE = range(7)
_WORD = {torch.bfloat16: uint32(0), torch.float32: float32(0)}
_BLOCK, _AHEAD = 128, 512  # Pairs.
_LINE = 16  # Words.
_PAIR = 8  # Bytes, in float32.
_HALF, _UPPER = uint32(16), uint32(0xFFFF0000)


def _load(words: Any, pair: int) -> Any:
    """A NaN comes out with nothing below bf16's last place, so rounding cannot carry out of it."""
    raise NotImplementedError


def _store(words: Any, pair: int, values: Any, random: Any) -> None:
    """To bf16, it adds 16 random bits below the last place, and cuts them off."""
    raise NotImplementedError


@overload(_load, jit_options=OPTIONS)
def _load_for(words: Any, pair: Any) -> Any:
    def from_bf16(words: Any, pair: Any) -> Any:
        return float_of(uint32(words[pair] << _HALF)), float_of(uint32(words[pair] & _UPPER))

    def from_float32(words: Any, pair: Any) -> Any:
        even, odd, nan = words[2 * pair], words[2 * pair + 1], float32(np.nan)
        return even if even == even else nan, odd if odd == odd else nan

    return from_bf16 if words.dtype == types.uint32 else from_float32


@overload(_store, jit_options=OPTIONS)
def _store_for(words: Any, pair: Any, values: Any, random: Any) -> Any:
    def to_bf16(words: Any, pair: Any, values: Any, random: Any) -> None:
        even, odd = uint32(bits_of(values[0]) + random[0]), uint32(bits_of(values[1]) + random[1])
        words[pair] = even >> _HALF | odd & _UPPER

    def to_float32(words: Any, pair: Any, values: Any, random: Any) -> None:
        words[2 * pair], words[2 * pair + 1] = values

    return to_bf16 if words.dtype == types.uint32 else to_float32


@part
def _draws(key: tuple[int, int], pair: int, stir: int) -> tuple[Any, Any]:
    """16 bits for each of the pair, by multiply-add-shift hashing with a stride and a first value.

    Each is uniform and those of two elements are independent, which is all that rounding needs.
    A full hash would make the step wait for arithmetic, and not for memory.
    """
    stride, first = uint32(uint32(key[0]) * uint32(stir)), uint32(uint32(key[1]) * uint32(stir))
    even = uint32(stride * uint32(2 * pair) + first)
    return even >> _HALF, uint32(even + stride) >> _HALF


@part
def _mixed(first_share: Any, first: Any, second_share: Any, second: Any) -> tuple[Any, Any]:
    return (
        first_share * first[0] + second_share * second[0],
        first_share * first[1] + second_share * second[1],
    )


@part
def _fetch(words: Any, block: int) -> None:
    """The loop's body is too long for the CPU to get far ahead by itself."""
    each = 2 if isinstance(words[0], float32) else 1  # type: ignore[misc]
    for word in range(each * (block + _AHEAD), each * (block + _AHEAD + _BLOCK), _LINE):
        prefetch(words, word)


@part
def _span(row: Array, start: int, stop: int) -> tuple[int, int]:
    return max(start, row[_START]) - row[_START], min(stop, row[_STOP]) - row[_START]


@kernel
def _adamw(
    table: Array, rules: Array, start: int, stop: int, weight: Any, gradient: Any, peak: Any
) -> None:
    """`weight` and `gradient` give only their types. `peak` is None without AMSGrad."""
    state = uint32(0)
    for tensor in range(len(table)):
        row, key = table[tensor], (table[tensor, _STRIDE], table[tensor, _FIRST])
        kept, beta1, fresh1, beta2, fresh2, step_size, eps = rules[tensor]
        weights, gradients = (
            pointer_to(row[_WEIGHTS], weight),
            pointer_to(row[_GRADIENTS], gradient),
        )
        means, squares = pointer_to(row[_STATE], state), pointer_to(row[_STATE + 1], state)
        peaks = pointer_to(row[-1], state)
        first, last = _span(row, start, stop)
        for block in range(first, last, _BLOCK):
            _fetch(weights, block)
            _fetch(gradients, block)
            _fetch(means, block)
            _fetch(squares, block)
            for i in range(block, min(block + _BLOCK, last)):
                slope = _load(gradients, i)
                mean = _mixed(beta1, _load(means, i), fresh1, slope)
                square = _mixed(beta2, _load(squares, i), fresh2, (slope[0] ** 2, slope[1] ** 2))
                _store(means, i, mean, _draws(key, i, SECOND))
                _store(squares, i, square, _draws(key, i, THIRD))
                if peak is not None:
                    highest = _load(peaks, i)
                    square = max(square[0], highest[0]), max(square[1], highest[1])
                    _store(peaks, i, square, _draws(key, i, THIRD))
                move = mean[0] / (np.sqrt(square[0]) + eps), mean[1] / (np.sqrt(square[1]) + eps)
                _store(
                    weights, i, _mixed(kept, _load(weights, i), -step_size, move), _draws(key, i, 1)
                )


@kernel
def _sgd(
    table: Array, rules: Array, start: int, stop: int, weight: Any, gradient: Any, buffer: Any
) -> None:
    """`buffer` is None without momentum."""
    for tensor in range(len(table)):
        row, key = table[tensor], (table[tensor, _STRIDE], table[tensor, _FIRST])
        sign, decay, momentum, fresh, of_slope, of_velocity, lr = rules[tensor]
        weights, gradients = (
            pointer_to(row[_WEIGHTS], weight),
            pointer_to(row[_GRADIENTS], gradient),
        )
        velocities = pointer_to(row[-1], uint32(0))
        first, last = _span(row, start, stop)
        for block in range(first, last, _BLOCK):
            _fetch(weights, block)
            _fetch(gradients, block)
            _fetch(velocities, block)
            for i in range(block, min(block + _BLOCK, last)):
                value = _load(weights, i)
                slope = _mixed(sign, _load(gradients, i), decay, value)
                if buffer is not None:
                    velocity = _mixed(momentum, _load(velocities, i), fresh, slope)
                    _store(velocities, i, velocity, _draws(key, i, SECOND))
                    slope = _mixed(of_slope, slope, of_velocity, velocity)
                _store(weights, i, _mixed(float32(1), value, -lr, slope), _draws(key, i, 1))


_KERNELS: dict[type, tuple[Callable[..., None], int]] = {AdamRule: (_adamw, 5), SgdRule: (_sgd, 3)}


def _moves_for_the_last(tensors: list[Tensor], spare: int) -> list[tuple[int, int, int]]:
    """For an odd count: each last value's address, its address in a spare pair, and its size."""
    sizes = (tensor.itemsize for tensor in tensors)
    return [
        (tensor.data_ptr() + tensor.nbytes - size, spare + _PAIR * place, size)
        for place, (tensor, size) in enumerate(zip(tensors, sizes, strict=True))
    ]


def apply(updates: Sequence[Update]) -> None:
    """All have the same kind of rule, and the same types and number of tensors."""
    spares = np.zeros((len(updates), len(updates[0].tensors), _PAIR), np.uint8)
    rows, listed, written, total = [], [], [], 0
    for index, (tensors, rule, (stride, first)) in enumerate(updates):
        pairs, odd = divmod(tensors[0].numel(), 2)
        rows.append((total, total := total + pairs, stride, first, *map(Tensor.data_ptr, tensors)))
        listed += [rule] * (1 + odd)
        if odd:
            moves = _moves_for_the_last(tensors, spares[index].ctypes.data)
            for home, spare, size in moves:
                ctypes.memmove(spare, home, size)
            key = stride, (first + 2 * pairs * stride) % 2**32
            rows.append((total, total := total + 1, *key, *(spare for _, spare, _ in moves)))
            written += [moves[0], *moves[2:]]
    table, rules = np.array(rows, np.int64), np.array(listed, float32)
    tensors, rule, _ = updates[0]
    step, most_tensors = _KERNELS[type(rule)]
    kinds = (
        *(_WORD[tensor.dtype] for tensor in tensors[:2]),
        True if len(tensors) == most_tensors else None,
    )
    team.split(lambda start, stop: step(table, rules, start, stop, *kinds), total, _GRAIN)
    for home, spare, size in written:
        ctypes.memmove(home, spare, size)

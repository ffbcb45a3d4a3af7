"""Random bits as a function of a key and an element's index, so that no thread has a state."""

from typing import Any

import torch

from rungauge.methods.compiler import intrinsic, types

# Two rounds of multiply and xor-shift, with constants from the hash-prospector project.
FIRST, SECOND = 0x21F0AAAD, 0x735A2D97
_GOLDEN = 0x9E3779B97F4A7C15
_WORD, _LONG = 2**32 - 1, 2**64 - 1


def key(*counters: int) -> int:
    """63 bits that depend on every counter, by SplitMix64's finaliser."""
    state = 0
    for counter in counters:
        state = (state + int(counter) + _GOLDEN) & _LONG
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & _LONG
        state = (state ^ state >> 27) * 0x94D049BB133111EB & _LONG
        state ^= state >> 31
    return state >> 1


def halves(key: int, index: int) -> tuple[int, int]:
    """Two other 32-bit keys for each index, more cheaply than `key`."""
    state = (key + index * _GOLDEN) & _LONG
    state = (state ^ state >> 32) * _GOLDEN & _LONG
    return state >> 32, (state ^ state >> 32) & _WORD


@intrinsic
def bits(context: Any, key: Any, index: Any) -> Any:
    """For kernels. It is in LLVM's terms because Numba would widen each result to 64 bits, which
    halves the vector lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = context.get_value_type(types.uint32)
        wide_high = builder.lshr(values[0], values[0].type(32))
        low, index, high = (builder.trunc(value, word) for value in (*values, wide_high))

        def folded(state: Any, shift: int) -> Any:
            return builder.xor(state, builder.lshr(state, word(shift)))

        state = builder.mul(folded(builder.add(index, low), 16), word(FIRST))
        state = builder.mul(builder.xor(folded(state, 15), high), word(SECOND))
        return folded(state, 15)

    return types.uint32(types.int64, types.int64), generate


def tensor_bits(key: int, indices: torch.Tensor) -> torch.Tensor:
    """The same bits, on any device."""
    state = (indices + (key & _WORD)) & _WORD
    state = (state ^ state >> 16) * FIRST & _WORD
    state = (state ^ state >> 15 ^ key >> 32) * SECOND & _WORD
    return state ^ state >> 15

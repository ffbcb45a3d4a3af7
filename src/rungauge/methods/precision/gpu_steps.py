# mypy: disable-error-code="no-untyped-def, untyped-decorator, no-untyped-call"
"""The optimizers' steps in Triton, with the same arithmetic and random bits as on the CPU.

Triton reads annotations as its own types, so its functions have only those that it needs.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from rungauge.methods.precision import update
from rungauge.methods.precision.update import AdamRule, Update

_BLOCK = 2048
_SECOND, _THIRD = map(tl.constexpr, (update.SECOND, update.THIRD))
# A value that happens to be 1, or a multiple of 16, must not cause another compilation.
_stepping = triton.jit(do_not_specialize=["stride", "first"])


@triton.jit
def _draws(stride, first, index):
    bits = index.to(tl.uint32) * stride.to(tl.uint32) + first.to(tl.uint32)
    return bits >> 16, (bits * _SECOND) >> 16, (bits * _THIRD) >> 16


@triton.jit
def _load(pointers, mask):
    stored = tl.load(pointers, mask, 0)
    if stored.dtype == tl.int16:
        stored = (stored.to(tl.int32) << 16).to(tl.float32, bitcast=True)
    return stored


@triton.jit
def _store(pointers, value, random, mask):
    if pointers.dtype.element_ty == tl.int16:
        bits = value.to(tl.uint32, bitcast=True)
        tl.store(pointers, (tl.where(value == value, bits + random, bits) >> 16).to(tl.int16), mask)
    else:
        tl.store(pointers, value, mask)


@_stepping
def adamw(
    weights, gradients, means, squares, peaks, count, stride, first,
    kept, beta1, fresh1, beta2, fresh2, step_size, eps, block: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    mask = i < count
    for_weight, for_mean, for_square = _draws(stride, first, i)
    slope = _load(gradients + i, mask)
    mean = beta1 * _load(means + i, mask) + fresh1 * slope
    square = beta2 * _load(squares + i, mask) + fresh2 * (slope * slope)
    _store(means + i, mean, for_mean, mask)
    _store(squares + i, square, for_square, mask)
    if peaks is not None:
        square = tl.maximum(square, _load(peaks + i, mask), tl.PropagateNan.ALL)
        _store(peaks + i, square, for_square, mask)
    moved = kept * _load(weights + i, mask) - step_size * tl.div_rn(mean, tl.sqrt_rn(square) + eps)
    _store(weights + i, moved, for_weight, mask)


@_stepping
def sgd(
    weights, gradients, velocities, count, stride, first,
    sign, decay, momentum, fresh, of_slope, of_velocity, lr, block: tl.constexpr,
):  # fmt: skip
    i = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    mask = i < count
    for_weight, for_velocity, _ = _draws(stride, first, i)
    value = _load(weights + i, mask)
    slope = sign * _load(gradients + i, mask) + decay * value
    if velocities is not None:
        velocity = momentum * _load(velocities + i, mask) + fresh * slope
        _store(velocities + i, velocity, for_velocity, mask)
        slope = of_slope * slope + of_velocity * velocity
    _store(weights + i, value - lr * slope, for_weight, mask)


def apply(updates: Sequence[Update]) -> None:
    """All are on one device."""
    with torch.cuda.device_of(updates[0].tensors[0]):
        for tensors, rule, key in updates:
            step, most_tensors = (adamw, 5) if isinstance(rule, AdamRule) else (sgd, 3)
            arrays = [t.view(torch.int16) if t.dtype == torch.bfloat16 else t for t in tensors]
            absent = [None] * (most_tensors - len(tensors))
            count = tensors[0].numel()
            # Always int32 to Triton.
            halves = ((half + 2**31) % 2**32 - 2**31 for half in key)
            step[(triton.cdiv(count, _BLOCK),)](
                *(*arrays, *absent, count, *halves, *map(float, rule)),
                block=_BLOCK,
                enable_fp_fusion=False,
            )

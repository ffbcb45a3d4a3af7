"""The ways to compute a convolution, as functions that autograd can differentiate."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._C import _functorch

from rungauge.methods.convolution import tasks, tiling
from rungauge.methods.convolution.shape import Plan, Shape
from rungauge.methods.convolution.tiled import Tiled
from rungauge.methods.convolution.whole import Whole

Convolve = Callable[[Tensor, Tensor, Tensor | None], Tensor]

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_SCHEDULES = {"": tasks.as_loops, ", tasks": tasks.as_graph}
#: The second size of tile has at most this part of the first's lines, in case caches are small.
_SMALLER = 0.6


def layout(x: Tensor, weight: Tensor) -> torch.memory_format:
    """The one that PyTorch's own output would have, so that views of it still work."""
    last = _CHANNELS_LAST[x.ndim]
    follows = (t.is_contiguous(memory_format=last) and not t.is_contiguous() for t in (x, weight))
    return last if any(follows) else torch.contiguous_format


def _steps(shape: Shape) -> tuple[tuple[int, ...], ...]:
    """Strides, paddings and dilations."""
    return tuple(zip(*shape.axes, strict=True))[2:]


def _direct(shape: Shape, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    convolve: Any = F.conv3d if x.ndim == 5 else F.conv2d
    output: Tensor = convolve(x, weight, bias, *_steps(shape), shape.groups)
    return output


def _other_layout(shape: Shape, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    own = layout(x, weight)
    other = _CHANNELS_LAST[x.ndim] if own == torch.contiguous_format else torch.contiguous_format
    x, weight = (t.contiguous(memory_format=other) for t in (x, weight))
    return _direct(shape, x, weight, bias).contiguous(memory_format=own)


class _Spectral(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Any, how: tuple[Plan, Shape, bool]
    ) -> Any:
        ctx.plan, ctx.shape, keep = how
        with torch.autocast(x.device.type, enabled=False):
            output, spectra = ctx.plan.forward(x, weight, bias, keep)
        ctx.save_for_backward(x, weight, *spectra)
        return output.contiguous(memory_format=layout(x, weight))

    @staticmethod
    def backward(ctx: Any, error: Tensor) -> Any:
        (x, weight, *spectra), wanted, shape = ctx.saved_tensors, ctx.needs_input_grad, ctx.shape
        of_x = of_weight = None
        with torch.autocast(x.device.type, enabled=False):
            # Second derivatives and batched errors, as in a Jacobian, need PyTorch's own operator.
            batched = _functorch.is_legacy_batchedtensor(error) or _functorch.is_batchedtensor(
                error
            )
            if torch.is_grad_enabled() or batched:
                untransposed = False, [0] * len(shape.axes), shape.groups
                of_x, of_weight, _ = torch.ops.aten.convolution_backward(
                    error, x, weight, None, *_steps(shape), *untransposed, [*wanted[:2], False]
                )
            elif any(wanted[:2]):
                of_x, of_weight = ctx.plan.backward(error, x, weight, spectra, wanted)
        return of_x, of_weight, error.sum([0, *range(2, x.ndim)]) if wanted[2] else None, None


def result_type(tensor: Tensor) -> torch.dtype:
    kind = tensor.device.type
    autocast = torch.is_autocast_enabled(kind) and tensor.dtype != torch.float64
    return torch.get_autocast_dtype(kind) if autocast else tensor.dtype


def _spectral(plan: Plan, shape: Shape, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Spectra need float32, so narrower types are widened, and the result rounded once."""
    wide = torch.promote_types(x.dtype, torch.float32)
    keep = torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)
    function: Any = _Spectral
    widened = (t if t is None else t.to(wide) for t in (x, weight, bias))
    output: Tensor = function.apply(*widened, (plan, shape, keep))
    return output.to(result_type(x))


@lru_cache(256)
def available(
    shape: Shape, on_cpu: bool, double: bool, limit: int
) -> dict[str, tuple[Convolve, float]]:
    """Each algorithm that fits the memory limit, and its flops. A name starts with its family."""
    plans: dict[str, Plan] = {}
    if on_cpu and not double:
        most_lines = float("inf")
        for name in ("tiled", "tiled, small"):
            tilings = (t for t in tiling.cheapest_first(shape) if t.lines <= most_lines)
            fitting = (t for t in tilings if Tiled(t, limit, tasks.as_loops).bytes <= limit)
            if (best := next(fitting, None)) is not None:
                plans |= {name + end: Tiled(best, limit, own) for end, own in _SCHEDULES.items()}
                most_lines = _SMALLER * best.lines
    if (whole := Whole(shape, 8 if double else 4)).bytes <= limit:
        plans["fft"] = whole
    return {
        "direct": (partial(_direct, shape), shape.direct_flops),
        "direct, other layout": (partial(_other_layout, shape), shape.direct_flops),
        **{name: (partial(_spectral, plan, shape), plan.flops) for name, plan in plans.items()},
    }

"""Picks a layer's algorithm by timing the candidates on its own input."""

import math
import time
from collections.abc import Hashable

import torch
from torch import Tensor

from rungauge.methods.convolution import algorithms, buffers
from rungauge.methods.convolution.algorithms import Convolve
from rungauge.methods.convolution.shape import Shape

_ROUNDS = 3
_LONG_S = 0.5  # A run this long is steady enough to be timed once.
_BRIEF_S = 0.005  # Shorter runs are repeated until they add up to this.
_HOPELESS = 1.5  # Times the best. Such a candidate is not run again.
_MARGIN = 0.95  # Anything else must beat PyTorch's own call by this, and not by luck.
_DISPATCH_S = 5e-5  # What a layer spends on reaching any other.
_MOST_FLOPS = 3  # Times the direct count. It seldom runs further below the peak than that.

#: Layers of the same shape share a choice.
_choices: dict[Hashable, str] = {}


def _seconds(convolve: Convolve, tensors: list[Tensor | None]) -> float:
    """Of the fastest of a few forward passes, each with its backward pass if there will be one."""
    x, weight, bias = tensors
    assert x is not None
    assert weight is not None
    needed = [tensor for tensor in tensors if tensor is not None and tensor.requires_grad]
    times: list[float] = []
    while sum(times) < _BRIEF_S:
        _wait_for(x)
        began = time.perf_counter()
        try:
            output = convolve(x, weight, bias)
            if output.requires_grad:
                torch.autograd.grad(output, needed, output.detach())
        except (torch.OutOfMemoryError, MemoryError):
            return math.inf
        _wait_for(x)
        times.append(time.perf_counter() - began)
    return min(times)


def _wait_for(tensor: Tensor) -> None:
    if tensor.is_cuda:
        torch.cuda.synchronize(tensor.device)


def fastest(candidates: dict[str, Convolve], tensors: list[Tensor | None]) -> str:
    """A first run allocates, and for tiles it compiles, so it counts only if it is long."""
    own = [t if t is None else t.detach().requires_grad_(t.requires_grad) for t in tensors]
    best: dict[str, float] = {}
    contenders = list(candidates)
    # Checkpointing counts the tensors that are saved under it, and must not see these.
    with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor):
        for turn in range(_ROUNDS + 1):
            for name in contenders:
                seconds = _seconds(candidates[name], own)
                seconds = _MARGIN * seconds if name == "direct" else seconds + _DISPATCH_S
                best[name] = min(seconds, best.get(name, math.inf))
            least = min(best.values())
            contenders = [
                name
                for name in contenders
                if best[name] <= _HOPELESS * least
                or (not turn and (best[name] < _LONG_S or name.startswith("tiled")))
            ]
            if len(contenders) == 1 or (turn and least > _LONG_S):
                break
    buffers.release_memory()
    return min(best, key=best.__getitem__)


def choose(
    shape: Shape,
    offered: dict[str, tuple[Convolve, float]],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
) -> str:
    """The first one offered is the default.

    Sizes within a fifth of each other share a choice, or inputs that vary would never settle.
    """
    ceiling = _MOST_FLOPS * shape.direct_flops
    candidates = {
        name: convolve
        for name, (convolve, flops) in offered.items()
        if flops <= ceiling and (torch.get_num_threads() > 1 or not name.endswith("tasks"))
    }
    if len(candidates) <= 1 or torch.are_deterministic_algorithms_enabled():
        return next(iter(offered))
    key = (
        tuple(round(4 * math.log2(size)) for size in (shape.batch, *x.shape[2:])),
        tuple(axis[1:] for axis in shape.axes),
        *(weight.shape, shape.groups, x.device, algorithms.result_type(x)),
        *(algorithms.layout(x, weight), torch.get_num_threads(), tuple(candidates)),
        torch.is_grad_enabled() and (x.requires_grad, weight.requires_grad),
    )
    if key not in _choices:
        if x.is_cuda and torch.cuda.is_current_stream_capturing():
            return next(iter(offered))
        _choices[key] = fastest(candidates, [x, weight, bias])
    return _choices[key]

"""Convolution modules that stand in for PyTorch's."""

from collections.abc import Hashable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rungauge.methods.arguments import ArgumentError, one_of, whole
from rungauge.methods.convolution import algorithms, tuning
from rungauge.methods.convolution.shape import Axis, Shape, Sizes

Model = TypeVar("Model", bound=nn.Module)

_ALGORITHMS = ("auto", "direct", "fft", "tiled")
_LIMIT = 1 << 30
_TYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
_PLAIN = (Tensor, nn.Parameter)
_REMEMBERED = 64


def _check_options(algorithm: str, memory_limit: int) -> None:
    one_of("algorithm", algorithm, _ALGORITHMS)
    whole("memory_limit, in bytes,", memory_limit, 0)


def _transformed() -> bool:
    """Compilers, tracers, torch.func and forward-mode AD know only PyTorch's own operator."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


class _Tuned(nn.modules.conv._ConvNd):
    algorithm: str
    memory_limit: int
    #: The algorithm of the latest call, such as "tiled, tasks".
    chosen: str | None = None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        algorithm: str = "auto",
        memory_limit: int = _LIMIT,
    ) -> None:
        _check_options(algorithm, memory_limit)
        pytorchs: Any = super()  # nn.Conv2d or nn.Conv3d
        geometry = kernel_size, stride, padding, dilation, groups
        pytorchs.__init__(in_channels, out_channels, *geometry, bias, padding_mode, device, dtype)
        self._configure(algorithm, memory_limit)

    def _configure(self, algorithm: str, memory_limit: int) -> None:
        self.algorithm, self.memory_limit = algorithm, memory_limit
        self._direct_for: set[Hashable] = set()

    def __getstate__(self) -> dict[str, Any]:
        """What was fastest here may not be where the copy runs."""
        return {**super().__getstate__(), "_direct_for": set()}  # type: ignore[no-untyped-call]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not _transformed() and type(input) in _PLAIN and not input.is_nested:
            # A small layer cannot afford more than this one look-up.
            situation = (
                *(input.shape, input.stride(), input.dtype, input.requires_grad, input.device),
                *(torch.is_grad_enabled(), torch.is_autocast_enabled(input.device.type)),
                *(self.algorithm, self.memory_limit),
            ) if not input.is_meta and input.layout == torch.strided else None  # fmt: skip
            if situation and situation not in self._direct_for and self._sound(input, weight, bias):
                output = self._by_choice(input, weight, bias)
                if output is not None:
                    return output
                if len(self._direct_for) >= _REMEMBERED:
                    self._direct_for.clear()
                self._direct_for.add(situation)
        if self.chosen != "direct" and not torch.compiler.is_compiling():
            self.chosen = "direct"
        return super()._conv_forward(input, weight, bias)

    def _sound(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
        """Whatever is not, PyTorch's own call either computes or refuses in its own words."""
        count = len(self.kernel_size)
        if not (x.is_cpu or x.is_cuda) or x.ndim - count not in (1, 2) or weight.ndim != count + 2:
            return False
        given = (x, weight) if bias is None else (x, weight, bias)
        return (
            all(type(t) in _PLAIN and t.layout == torch.strided and t.numel() for t in given)
            and all(t.dtype in _TYPES and t.device == x.device for t in given)
            and len(set(map(algorithms.result_type, given))) == 1
            and x.shape[-count - 1] == weight.shape[1] * self.groups
            and len(weight) % self.groups == 0
            and (bias is None or bias.shape == weight.shape[:1])
            and len(self.stride) == len(self.dilation) == count
            and min(*self.stride, *self.dilation) > 0
            and min(self._pads()) >= 0
        )

    def _pads(self) -> list[int]:
        """Before and after each axis, the last axis first, as F.pad takes them."""
        if isinstance(self.padding, str):
            return list(self._reversed_padding_repeated_twice)
        return [pad for pad in reversed(self.padding) for _ in range(2)]

    def _by_choice(self, given: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
        """None where the choice is PyTorch's own call."""
        x, pads = given if given.ndim == weight.ndim else given[None], self._pads()
        if self.padding_mode != "zeros" or pads[::2] != pads[1::2]:
            x = F.pad(x, pads, "constant" if self.padding_mode == "zeros" else self.padding_mode)
            pads = [0] * len(pads)
        axes = tuple(
            map(Axis, x.shape[2:], weight.shape[2:], self.stride, pads[::-2], self.dilation)
        )
        if len(axes) != x.ndim - 2 or min(axis.outputs for axis in axes) < 1:
            return None
        shape = Shape(len(x), x.shape[1], len(weight), self.groups, axes)
        offered = algorithms.available(shape, x.is_cpu, x.dtype == torch.float64, self.memory_limit)
        if self.algorithm != "auto":
            offered = {
                name: own for name, own in offered.items() if name.startswith(self.algorithm)
            }
        if not offered:
            raise ArgumentError(
                f"algorithm={self.algorithm!r} cannot convolve {x.dtype}{list(x.shape)} on "
                f"{x.device} within memory_limit={self.memory_limit}. Raise the limit, or use "
                "'auto'. Tiles also need the CPU, no float64, and a kernel at most 32 wide."
            )
        self.chosen = name = tuning.choose(shape, offered, x, weight, bias)
        if name == "direct":
            return None
        output = offered[name][0](x, weight, bias)
        return output if given.ndim == weight.ndim else output[0]


class Conv2d(_Tuned, nn.Conv2d):
    """`torch.nn.Conv2d`, with the two further arguments of `accelerate`."""


class Conv3d(_Tuned, nn.Conv3d):
    """`torch.nn.Conv3d`, with the two further arguments of `accelerate`."""


_REPLACEMENTS: dict[type, type] = {nn.Conv2d: Conv2d, nn.Conv3d: Conv3d}


def accelerate(model: Model, *, algorithm: str = "auto", memory_limit: int = _LIMIT) -> Model:
    """Turns the model's Conv2d and Conv3d modules into ours, in place, and returns it.

    Parameters, hooks and optimizers are undisturbed. `algorithm` is "auto", "direct", "fft" or
    "tiled". `memory_limit` bounds the bytes of spectra for each layer.
    """
    if not isinstance(model, nn.Module):
        raise ArgumentError(f"model is a {type(model).__name__}. Give accelerate an nn.Module.")
    _check_options(algorithm, memory_limit)
    for module in model.modules():
        if type(module) in _REPLACEMENTS:
            module.__class__ = _REPLACEMENTS[type(module)]
        if isinstance(module, _Tuned):
            module._configure(algorithm, memory_limit)
    return model

"""The sizes of one convolution, and what an algorithm for it must provide."""

import math
from typing import NamedTuple, Protocol

from torch import Tensor

Sizes = int | tuple[int, ...]  # For all axes, or for each.


class Axis(NamedTuple):
    """Output o is the sum over taps j of input `o × stride + j × dilation − padding`."""

    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def outputs(self) -> int:
        span = (self.kernel - 1) * self.dilation + 1
        return (self.size + 2 * self.padding - span) // self.stride + 1


class Shape(NamedTuple):
    batch: int
    inputs: int
    outputs: int
    groups: int
    axes: tuple[Axis, ...]

    @property
    def output(self) -> tuple[int, ...]:
        return self.batch, self.outputs, *(axis.outputs for axis in self.axes)

    @property
    def pairs(self) -> int:
        """Of an input and an output channel that a kernel joins."""
        return self.inputs * self.outputs // self.groups

    @property
    def direct_flops(self) -> int:
        """Of a forward and a backward pass, as are all such counts here."""
        return 6 * self.batch * self.pairs * math.prod(a.outputs * a.kernel for a in self.axes)


class Plan(Protocol):
    """A way to convolve by spectra, for one shape."""

    flops: float
    bytes: int

    def forward(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, keep: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """The output, and the spectra that the backward pass can reuse."""

    def backward(
        self, error: Tensor, x: Tensor, weight: Tensor, kept: list[Tensor], wanted: tuple[bool, ...]
    ) -> tuple[Tensor | None, Tensor | None]:
        """Those that are wanted of the gradients of `x` and `weight`."""

"""Convolution by FFTs of whole volumes, in PyTorch's operators, so on any device.

Spectra are frequency-major, which makes the sum over channels one batched matrix product.
"""

import math
from typing import Any

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from rungauge.methods.convolution.shape import Shape


class Whole:
    def __init__(self, shape: Shape, element_bytes: int) -> None:
        self._shape = shape
        # Both ends' padding wraps onto the same stretch of zeros.
        self._sizes = [
            next_fast_len(max(a.size + a.padding, (a.outputs - 1) * a.stride + 1), real=True)
            for a in shape.axes
        ]
        self._frequencies = [*self._sizes[:-1], self._sizes[-1] // 2 + 1]
        self._dimensions = list(range(2, 2 + len(shape.axes)))
        self._inputs: Any = (..., *(slice(axis.size) for axis in shape.axes))
        self._outputs: Any = (..., *(slice(0, a.outputs * a.stride, a.stride) for a in shape.axes))
        volume, planes = math.prod(self._sizes), shape.batch * (shape.inputs + shape.outputs)
        self.flops = volume * (
            5 * planes * math.log2(volume + 1)
            + shape.pairs * (12 * shape.batch + 8 * shape.axes[0].kernel)
        )
        self.bytes = (
            2 * element_bytes * math.prod(self._frequencies) * (4 * planes + 4 * shape.pairs)
        )

    def _waves(self, like: Tensor) -> list[Tensor]:
        """For each axis, the conjugate DFT's columns at the kernel's few taps. A whole FFT of a
        padded kernel would spend nearly all its time on zeros."""
        waves = []
        for axis, size, count in zip(self._shape.axes, self._sizes, self._frequencies, strict=True):
            taps = torch.arange(axis.kernel, device=like.device) * axis.dilation - axis.padding
            turns = torch.outer(torch.arange(count, device=like.device), taps) % size
            waves.append(torch.exp(turns.to(like.dtype) * (2j * math.pi / size)))
        return waves

    def _of_planes(self, planes: Tensor) -> Tensor:
        """[frequency, group, sample, channel]"""
        spectra = torch.fft.rfftn(planes, self._sizes, self._dimensions).flatten(2)
        grouped: Tensor = spectra.unflatten(1, (self._shape.groups, -1))
        return grouped.permute(3, 1, 0, 2).contiguous()

    def _planes_of(self, spectra: Tensor) -> Any:
        planes = spectra.permute(2, 1, 3, 0).reshape(self._shape.batch, -1, *self._frequencies)
        return torch.fft.irfftn(planes, self._sizes, self._dimensions)

    def _of_kernels(self, weight: Tensor) -> Tensor:
        """Conjugated: [frequency, group, output, input]"""
        waves = self._waves(weight)
        spectra = weight.flatten(0, 1).movedim(0, -1).contiguous().to(waves[0].dtype)
        for axis in reversed(range(len(waves))):
            spectra = waves[axis] @ spectra.flatten(axis + 1)
        return spectra.view(math.prod(self._frequencies), self._shape.groups, -1, weight.shape[1])

    def _kernels_of(self, spectra: Tensor, weight: Tensor) -> Tensor:
        waves = self._waves(weight)
        waves[-1][1 : (self._sizes[-1] + 1) // 2] *= 2  # For their mirror images, which are absent.
        taps: list[int] = []
        for wave in waves:
            spectra = wave.T @ spectra.reshape(*taps, len(wave), -1)
            taps.append(wave.shape[1])
        return (spectra.real / math.prod(self._sizes)).movedim(-1, 0).reshape(weight.shape)

    def forward(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, keep: bool
    ) -> tuple[Tensor, list[Tensor]]:
        inputs, kernels = self._of_planes(x), self._of_kernels(weight)
        output = self._planes_of(inputs @ kernels.mT)[self._outputs]
        output = output.clone() if bias is None else output + bias.view(-1, *[1] * (x.ndim - 2))
        return output, [inputs, kernels] if keep else []

    def backward(
        self, error: Tensor, x: Tensor, weight: Tensor, kept: list[Tensor], wanted: tuple[bool, ...]
    ) -> tuple[Tensor | None, Tensor | None]:
        inputs, kernels = kept
        spread = error.new_zeros(*error.shape[:2], *self._sizes)
        spread[self._outputs] = error
        errors = self._of_planes(spread).conj_physical_()
        del spread
        of_x = of_weight = None
        if wanted[0]:
            planes = self._planes_of((errors @ kernels).conj_physical_())
            of_x = planes[self._inputs].contiguous()
        if wanted[1]:
            of_weight = self._kernels_of(errors.mT @ inputs, weight)
        return of_x, of_weight

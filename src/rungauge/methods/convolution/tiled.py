"""Convolution by overlapping tiles, on the CPU in float32.

With X, W and E the spectra of the inputs, kernels and errors, and * for the conjugate:
outputs = X W*, the inputs' gradient* = E* W*, and the kernels' gradient = X E*.
So W* and X serve both passes. Tiles go through in waves, which bounds the memory.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rungauge.methods.compiler import Array
from rungauge.methods.convolution import buffers, tile_kernels
from rungauge.methods.convolution.lines import WIDTH
from rungauge.methods.convolution.tasks import Stage
from rungauge.methods.convolution.tile_kernels import Cover
from rungauge.methods.convolution.tiling import Side, Tiling

_WAVE_BYTES = 8 << 20  # Of a wave's input and output spectra, to stay in the last cache.
_WAVE_TILES = 24  # At least: each wave reads all the kernels' spectra again.
_ALL = slice(None)


class _Spectra(NamedTuple):
    name: str
    lines: Array  # [frequency, channel, tile, line]

    def grouped(self, groups: int) -> Array:
        frequencies, _, tiles, _ = self.lines.shape
        return self.lines.reshape(frequencies, groups, -1, tiles, WIDTH)

    def by_input(self, groups: int) -> Array:
        """Of kernels, whose tiles are output channels: [frequency, group, input, output, line]"""
        frequencies, inputs, _, _ = self.lines.shape
        return self.lines.reshape(frequencies, inputs, groups, -1, WIDTH).swapaxes(1, 2)


def _volumes(tensor: Tensor) -> Array:
    array = tensor.detach().resolve_neg().contiguous().numpy()
    return array if array.ndim == 5 else array[:, :, None]


class Tiled:
    def __init__(
        self, tiling: Tiling, limit: int, schedule: Callable[[Sequence[Stage]], None]
    ) -> None:
        self._tiling, self._shape, self._schedule = tiling, tiling.shape, schedule
        shape, tiles, plane = tiling.shape, tiling.tiles, 4 * WIDTH * tiling.lines
        both, kernels = plane * (shape.inputs + shape.outputs), 2 * plane * shape.pairs
        each_tile = both + plane * shape.inputs
        fitting = max((limit - kernels) // each_tile, 1)
        waves = math.ceil(tiles / min(max(_WAVE_BYTES // both, _WAVE_TILES), fitting))
        self._wave = math.ceil(tiles / waves)
        self.flops, self.bytes = tiling.flops, kernels + self._wave * each_tile
        # Past the limit, the backward pass transforms the inputs again.
        all_kept = self.bytes + (waves - 1) * self._wave * plane * shape.inputs
        self._keeps_inputs = all_kept <= limit
        if self._keeps_inputs:
            self.bytes = all_kept

    def _waves(self) -> Iterator[slice]:
        tiles = self._tiling.tiles
        return (slice(at, min(at + self._wave, tiles)) for at in range(0, tiles, self._wave))

    def _lease(self, channels: int, tiles: int, copies: int = 1) -> Array:
        """Frequencies lie an odd number of lines apart, to spread over the cache's sets."""
        shape = copies, self._tiling.lines, channels * tiles + 1 | 1, WIDTH
        return buffers.lease(math.prod(shape)).reshape(shape)

    def _view(self, name: str, memory: Array, channels: int, wave: slice) -> _Spectra:
        copy, tiles = wave.start // self._wave % len(memory), wave.stop - wave.start
        lines = memory[copy, :, : channels * tiles].reshape(-1, channels, tiles, WIDTH)
        return _Spectra(f"{name} {copy}", lines)

    def _kernel_view(self, name: str, memory: Array) -> _Spectra:
        shape = self._shape
        return self._view(name, memory, shape.inputs // shape.groups, slice(0, shape.outputs))

    def _transform(
        self,
        tensor: Array,
        side: Side,
        wave: slice,
        spectra: _Spectra,
        conjugate: bool,
        inverse: bool,
    ) -> Stage:
        depth, height, _ = self._tiling.sizes
        lines = spectra.lines.reshape(depth, height, *spectra.lines.shape[1:])
        cover = Cover(side.cover.samples[wave], side.cover.spans[wave], side.cover.steps)
        transform = tile_kernels.synthesise if inverse else tile_kernels.analyse
        arguments = tensor, cover, side.bases[conjugate, inverse], lines
        channels, tiles = spectra.lines.shape[1:3]
        # Tiles of inputs overlap, so only one thread may add to a channel.
        unit = tiles if inverse and side is self._tiling.inputs else 1
        edge = max(depth, height) | 1

        def work(start: int, stop: int) -> None:
            scratch = torch.empty(2, edge, edge, WIDTH, dtype=torch.float32, device="cpu").numpy()
            transform(*arguments, scratch, start * unit, stop * unit)

        count, spatial = channels * tiles // unit, f"tensor {id(side)}"
        read, written = (spectra.name, spatial) if inverse else (spatial + " given", spectra.name)
        return Stage(work, count, (read,), written)

    def _product(
        self, arrays: tuple[Array, Array, Array], spectra: tuple[_Spectra, ...], add: bool = False
    ) -> Stage:
        def work(start: int, stop: int) -> None:
            tile_kernels.multiply(*arrays, add, start, stop)

        left, right, target = (own.name for own in spectra)
        return Stage(work, self._tiling.lines, (left, right), target)

    def forward(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, keep: bool
    ) -> tuple[Tensor, list[Tensor]]:
        tiling, shape, groups = self._tiling, self._shape, self._shape.groups
        output = x.new_empty(*shape.output[:2], *shape.output[2 - x.ndim :])
        output.flatten(2)[:] = 0 if bias is None else bias[:, None]
        copies = math.ceil(tiling.tiles / self._wave) if keep and self._keeps_inputs else 1
        of_kernels = self._lease(shape.pairs, 1)
        of_inputs = self._lease(shape.inputs, self._wave, copies)
        of_outputs = self._lease(shape.outputs, self._wave)
        given, made, kernels = _volumes(x), _volumes(output), self._kernel_view("W", of_kernels)
        stages = [self._transform(_volumes(weight), tiling.kernels, _ALL, kernels, True, False)]
        by_output = kernels.by_input(groups).swapaxes(2, 3)
        for wave in self._waves():
            inputs = self._view("X", of_inputs, shape.inputs, wave)
            outputs = self._view("Y", of_outputs, shape.outputs, wave)
            arrays = by_output, inputs.grouped(groups), outputs.grouped(groups)
            stages += [
                self._transform(given, tiling.inputs, wave, inputs, False, False),
                self._product(arrays, (kernels, inputs, outputs)),
                self._transform(made, tiling.outputs, wave, outputs, False, True),
            ]
        self._schedule(stages)
        kept = [of_kernels, of_inputs][: 1 + self._keeps_inputs] if keep else []
        return output, list(map(torch.from_numpy, kept))

    def backward(
        self, error: Tensor, x: Tensor, weight: Tensor, kept: list[Tensor], wanted: tuple[bool, ...]
    ) -> tuple[Tensor | None, Tensor | None]:
        tiling, shape, groups = self._tiling, self._shape, self._shape.groups
        of_kernels, *of_inputs = (own.contiguous().numpy() for own in kept)
        kernels, given = self._kernel_view("W", of_kernels), _volumes(error)
        of_errors = self._lease(shape.outputs, self._wave)
        of_x = of_weight = None
        if wanted[0]:
            of_x, of_slopes = x.new_zeros(x.shape), self._lease(shape.inputs, self._wave)
        if wanted[1]:
            of_weight = weight.new_zeros(weight.shape)
            sums = self._kernel_view("dW", self._lease(shape.pairs, 1))
            again = None if of_inputs else _volumes(x)
            of_inputs = of_inputs or [self._lease(shape.inputs, self._wave)]
        stages = []
        for wave in self._waves():
            errors = self._view("E", of_errors, shape.outputs, wave)
            stages.append(self._transform(given, tiling.outputs, wave, errors, True, False))
            if of_x is not None:
                slopes = self._view("dX", of_slopes, shape.inputs, wave)
                arrays = kernels.by_input(groups), errors.grouped(groups), slopes.grouped(groups)
                stages.append(self._product(arrays, (kernels, errors, slopes)))
            if of_weight is not None:
                inputs = self._view("X", of_inputs[0], shape.inputs, wave)
                if again is not None:
                    stage = self._transform(again, tiling.inputs, wave, inputs, False, False)
                    stages.append(stage._replace(urgent=False))
                by_tile = errors.grouped(groups).swapaxes(2, 3)
                arrays = inputs.grouped(groups), by_tile, sums.by_input(groups)
                stage = self._product(arrays, (inputs, errors, sums), add=wave.start > 0)
                stages.append(stage._replace(urgent=False))
            if of_x is not None:
                stages.append(
                    self._transform(_volumes(of_x), tiling.inputs, wave, slopes, True, True)
                )
        if of_weight is not None:
            stage = self._transform(_volumes(of_weight), tiling.kernels, _ALL, sums, False, True)
            stages.append(stage._replace(urgent=False))
        self._schedule(stages)
        return of_x, of_weight

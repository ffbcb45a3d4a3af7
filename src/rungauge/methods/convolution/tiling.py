"""How a convolution is cut into tiles, which sizes are cheapest, and the matrices of their DFTs.

A dilated convolution is an undilated one on each of the interleaved sub-lattices, so tiles take
every `dilation`-th element. Along the width, frequencies lie half way between the usual ones:
then 32 reals make exactly 16 complex numbers, and only the discarded wrap-around changes sign.
"""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np

from rungauge.methods.compiler import Array
from rungauge.methods.convolution.lines import LANES, WIDTH
from rungauge.methods.convolution.shape import Axis, Shape
from rungauge.methods.convolution.tile_kernels import Bases, Cover

Sizes = tuple[int, ...]

_LONGEST = 48  # Beyond twice the kernel. A longer DFT costs more than its smaller overlap saves.
_FLOPS_A_LINE = 2500  # What it costs to write a line of a spectrum to memory and read it back.
_FLOPS_A_TRANSFORM = 20_000  # For setting one up.


def _blocked(count: int) -> int:
    """Kernels work on four rows at a time."""
    return math.ceil(count / 4) * 4


def _yield_of(axis: Axis, size: int) -> int:
    return (size - axis.kernel) // axis.stride + 1


def _firsts(axis: Axis, size: int) -> list[int]:
    """Each tile's first output."""
    jump = _yield_of(axis, size) * axis.dilation
    phases = range(min(axis.dilation, axis.outputs))
    return [first for phase in phases for first in range(phase, axis.outputs, jump)]


def _lengths(axis: Axis) -> set[int]:
    """For each number of tiles, the shortest that cover the axis."""
    outputs = math.ceil(axis.outputs / axis.dilation)
    yields = {math.ceil(outputs / tiles) for tiles in range(1, outputs + 1)}
    lengths = {(each - 1) * axis.stride + axis.kernel for each in yields}
    return {length for length in lengths if length <= max(_LONGEST, 2 * axis.kernel)}


def _spans(starts: Array, count: int, step: int, extent: int) -> Array:
    """Clips runs of `count` elements to the tensor."""
    low = np.clip(-(starts // step), 0, count)
    high = np.clip(-((starts - extent) // step), low, count)
    return np.stack((np.clip(starts + low * step, 0, extent), low, high), axis=1)


def _bases(sizes: Sizes, places: list[Array], conjugate: bool, inverse: bool) -> Bases:
    frequencies = np.arange(sizes[0]), np.arange(sizes[1]), np.arange(LANES) + 0.5
    depth, height, width = (
        np.exp((2j if conjugate else -2j) * np.pi * np.outer(own, where) / size)
        for own, where, size in zip(frequencies, places, sizes, strict=True)
    )
    lines = np.concatenate((width.real, width.imag))
    if inverse:
        depth, height = depth.T.conj(), height.T.conj()
        lines = np.pad(lines, ((0, 0), (0, WIDTH - len(places[2])))) * 2 / math.prod(sizes)
    return Bases(
        np.ascontiguousarray(depth, np.complex64),
        np.ascontiguousarray(height, np.complex64),
        np.ascontiguousarray(lines if inverse else lines.T, np.float32),
    )


class Side:
    """The inputs, the outputs or the kernels, as tiles."""

    def __init__(self, sizes: Sizes, places: list[Array], cover: Cover) -> None:
        self.cover = cover
        self.bases = {
            (conjugate, inverse): _bases(sizes, places, conjugate, inverse)
            for conjugate, inverse in itertools.product((False, True), repeat=2)
        }


class Tiling:
    def __init__(self, shape: Shape, sizes: Sizes) -> None:
        self.shape, self.sizes = shape, sizes
        self.lines = sizes[0] * sizes[1]
        self._firsts = [_firsts(axis, size) for axis, size in zip(shape.axes, sizes, strict=True)]
        self.tiles = shape.batch * math.prod(map(len, self._firsts))

    def _transform_flops(self, counts: list[int]) -> float:
        """The mean of both directions, for a box of these sizes."""
        (depth, height, _), (deep, high, wide) = self.sizes, counts
        across = deep * _blocked(high) * (wide + WIDTH)
        along = 2 * deep * (_blocked(height) * high + _blocked(high) * height)
        if depth > 1:
            along += 2 * height * (_blocked(depth) * deep + _blocked(deep) * depth)
        return WIDTH * (across + along) + self.lines * _FLOPS_A_LINE + _FLOPS_A_TRANSFORM

    @cached_property
    def flops(self) -> float:
        shape, pairs = self.shape, list(zip(self.shape.axes, self.sizes, strict=True))
        inputs = self._transform_flops([min(size, axis.size) for axis, size in pairs])
        outputs = self._transform_flops([_yield_of(axis, size) for axis, size in pairs])
        kernels = self._transform_flops([axis.kernel for axis in shape.axes])
        products = 12 * WIDTH * self.lines * shape.pairs
        each_tile = 2 * (shape.inputs * inputs + shape.outputs * outputs) + products
        return self.tiles * each_tile + 2 * shape.pairs * kernels

    def _side(self, places: list[Array], starts: list[Array], extents: list[int]) -> Side:
        depth, height, width = steps = [axis.dilation for axis in self.shape.axes]
        by_axis = list(map(_spans, starts, map(len, places), steps, extents))
        samples, *indices = np.indices((self.shape.batch, *map(len, by_axis))).reshape(4, -1)
        spans = np.stack([own[index] for own, index in zip(by_axis, indices, strict=True)], axis=1)
        return Side(self.sizes, places, Cover(samples, spans, (depth, height, width)))

    @cached_property
    def inputs(self) -> Side:
        axes = self.shape.axes
        starts = [
            np.array(f) * a.stride - a.padding for a, f in zip(axes, self._firsts, strict=True)
        ]
        return self._side(list(map(np.arange, self.sizes)), starts, [a.size for a in axes])

    @cached_property
    def outputs(self) -> Side:
        axes = self.shape.axes
        places = [
            np.arange(_yield_of(axis, size)) * axis.stride
            for axis, size in zip(axes, self.sizes, strict=True)
        ]
        return self._side(places, list(map(np.array, self._firsts)), [a.outputs for a in axes])

    @cached_property
    def kernels(self) -> Side:
        """Each output channel's kernels count as one tile."""
        taps, count = [axis.kernel for axis in self.shape.axes], self.shape.outputs
        spans = np.tile([[0, 0, own] for own in taps], (count, 1, 1))
        return Side(
            self.sizes, list(map(np.arange, taps)), Cover(np.arange(count), spans, (1, 1, 1))
        )


def _tilings(shape: Shape) -> Iterator[Tiling]:
    depth, height, width = shape.axes
    if width.kernel <= WIDTH:
        for sizes in itertools.product(_lengths(depth), _lengths(height), [WIDTH]):
            yield Tiling(shape, sizes)


@lru_cache(256)
def cheapest_first(shape: Shape) -> list[Tiling]:
    """A 2D convolution becomes a 3D one of depth one."""
    flat = (Axis(size=1, kernel=1, stride=1, padding=0, dilation=1),) * (3 - len(shape.axes))
    return sorted(_tilings(shape._replace(axes=flat + shape.axes)), key=lambda tiling: tiling.flops)

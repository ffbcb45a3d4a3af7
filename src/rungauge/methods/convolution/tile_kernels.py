"""Transforms of tiles that fit the cache, and products of their spectra.

A tile is depth × height × 32. Each of its DFTs is a small matrix product on lines, which runs near
the CPU's peak and can skip the padding, the kernel's zeros and the outputs that are thrown away.
Spectra are [depth frequency, height frequency, channel, tile, line].
"""

from typing import NamedTuple

import numpy as np

from rungauge.methods.compiler import Array, kernel, part, prefetch, view, viewing_kernel
from rungauge.methods.convolution.lines import LANES, add_lanes, add_product, load, store, zero


class Cover(NamedTuple):
    """Where tiles lie in a tensor of [sample, channel, depth, height, width]."""

    samples: Array  # For each tile.
    spans: Array  # [tile, axis]: its first index in the tensor, then its own that lie inside.
    steps: tuple[int, int, int]


class Bases(NamedTuple):
    """The matrices of a transform, by what they produce and what they take."""

    depth: Array
    height: Array
    width: Array  # Transposed, as its rows are lines.


@view
def _box(tensor: Array, cover: Cover, channel: int, tile: int) -> Array:
    spans, (dz, dy, dx) = cover.spans[tile], cover.steps
    return tensor[
        cover.samples[tile],
        channel,
        spans[0, 0] : spans[0, 0] + (spans[0, 2] - spans[0, 1]) * dz : dz,
        spans[1, 0] : spans[1, 0] + (spans[1, 2] - spans[1, 1]) * dy : dy,
        spans[2, 0] : spans[2, 0] + (spans[2, 2] - spans[2, 1]) * dx : dx,
    ]


@kernel
def _across(rows: Array, basis: Array, first: int | np.intp, target: Array) -> None:
    """target[z, y] = Σ rows[z, y, k] × basis[first + k], four rows at a time.

    Here and below, a block that overhangs the end repeats the last row.
    """
    last = rows.shape[1] - 1
    for z in range(rows.shape[0]):
        for y0 in range(0, last + 1, 4):
            y1, y2, y3 = min(y0 + 1, last), min(y0 + 2, last), min(y0 + 3, last)
            sum0 = sum1 = sum2 = sum3 = zero()
            for k in range(rows.shape[2]):
                line = load(basis, (first + k,))
                sum0 = add_product(sum0, rows[z, y0, k], line)
                sum1 = add_product(sum1, rows[z, y1, k], line)
                sum2 = add_product(sum2, rows[z, y2, k], line)
                sum3 = add_product(sum3, rows[z, y3, k], line)
            store(target, (z, y0), sum0)
            store(target, (z, y1), sum1)
            store(target, (z, y2), sum2)
            store(target, (z, y3), sum3)


@kernel
def _along(matrix: Array, source: Array, target: Array) -> None:
    """target[m, i] = Σ matrix[m, k] × source[i, k]. So it also swaps the two axes."""
    last = len(matrix) - 1
    for i in range(len(source)):
        for k in range(matrix.shape[1]):  # A spectrum's lines lie far apart, in main memory.
            prefetch(source, (i + 1, k, 0))
            prefetch(source, (i + 1, k, LANES))
        for m0 in range(0, last + 1, 4):
            m1, m2, m3 = min(m0 + 1, last), min(m0 + 2, last), min(m0 + 3, last)
            sum0 = sum1 = sum2 = sum3 = zero()
            for k in range(matrix.shape[1]):
                line = load(source, (i, k))
                sum0 = add_product(sum0, matrix[m0, k], line)
                sum1 = add_product(sum1, matrix[m1, k], line)
                sum2 = add_product(sum2, matrix[m2, k], line)
                sum3 = add_product(sum3, matrix[m3, k], line)
            store(target, (m0, i), sum0)
            store(target, (m1, i), sum1)
            store(target, (m2, i), sum2)
            store(target, (m3, i), sum3)


@view
def _swapped(lines: Array) -> Array:
    depth, height, width = lines.shape
    strides = lines.strides[1], lines.strides[0], lines.strides[2]
    return np.lib.stride_tricks.as_strided(lines, (height, depth, width), strides)


@part
def _add_rows(box: Array, rows: Array, first: int) -> None:
    deep, high, wide = box.shape
    for z in range(deep):
        for y in range(high):
            if box.strides[2] == box.itemsize:
                add_lanes(box, (z, y), load(rows, (z, y)), first, first + wide)
            else:
                for x in range(wide):
                    box[z, y, x] += rows[z, y, first + x]


@viewing_kernel
def analyse(
    tensor: Array, cover: Cover, bases: Bases, spectra: Array, scratch: Array, start: int, stop: int
) -> None:
    """Fills the spectra of some (channel, tile) pairs, numbered in that order."""
    depth, height, _, tiles, _ = spectra.shape
    for pair in range(start, stop):
        channel, tile = divmod(pair, tiles)
        box, spans = _box(tensor, cover, channel, tile), cover.spans[tile]
        rows, columns = scratch[0, : len(box), : box.shape[1]], scratch[1, :height, : len(box)]
        spectrum = spectra[:, :, channel, tile]
        flat = depth == len(box) == 1
        _across(box, bases.width, spans[2, 1], rows)
        _along(
            bases.height[:, spans[1, 1] : spans[1, 2]],
            rows,
            _swapped(spectrum) if flat else columns,
        )
        if not flat:
            _along(bases.depth[:, spans[0, 1] : spans[0, 2]], columns, spectrum)


@viewing_kernel
def synthesise(
    tensor: Array, cover: Cover, bases: Bases, spectra: Array, scratch: Array, start: int, stop: int
) -> None:
    """Adds to the tensor what the spectra of some (channel, tile) pairs stand for."""
    depth, height, _, tiles, _ = spectra.shape
    for pair in range(start, stop):
        channel, tile = divmod(pair, tiles)
        box, spans = _box(tensor, cover, channel, tile), cover.spans[tile]
        deep, high, _ = box.shape
        spectrum, planes = spectra[:, :, channel, tile], scratch[0, :deep, :height]
        if depth == deep == 1:
            planes = spectrum
        else:
            _along(bases.depth[spans[0, 1] : spans[0, 2], :], _swapped(spectrum), planes)
        rows, values = scratch[1, :deep, :high], scratch[0, :deep, :high]
        _along(bases.height[spans[1, 1] : spans[1, 2], :], planes, _swapped(rows))
        _across(rows, bases.width, np.intp(0), values)
        _add_rows(box, values, spans[2, 1])


@kernel
def multiply(left: Array, right: Array, target: Array, add: bool, start: int, stop: int) -> None:
    """target[f, g, i, j] (+)= Σ left[f, g, i, k] × right[f, g, k, j], for some frequencies f."""
    _, groups, height, width, _ = target.shape
    for f in range(start, stop):
        for g in range(groups):
            for i0 in range(0, height, 2):
                for j0 in range(0, width, 2):
                    i1, j1 = min(i0 + 1, height - 1), min(j0 + 1, width - 1)
                    sum00 = sum01 = sum10 = sum11 = zero()
                    if add:
                        sum00, sum01 = load(target, (f, g, i0, j0)), load(target, (f, g, i0, j1))
                        sum10, sum11 = load(target, (f, g, i1, j0)), load(target, (f, g, i1, j1))
                    for k in range(left.shape[3]):
                        left0, left1 = load(left, (f, g, i0, k)), load(left, (f, g, i1, k))
                        right0, right1 = load(right, (f, g, k, j0)), load(right, (f, g, k, j1))
                        sum00 = add_product(sum00, left0, right0)
                        sum01 = add_product(sum01, left0, right1)
                        sum10 = add_product(sum10, left1, right0)
                        sum11 = add_product(sum11, left1, right1)
                    store(target, (f, g, i0, j0), sum00)
                    store(target, (f, g, i0, j1), sum01)
                    store(target, (f, g, i1, j0), sum10)
                    store(target, (f, g, i1, j1), sum11)

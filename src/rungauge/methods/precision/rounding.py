"""`quantize`: a tensor's values, rounded to a format."""

from functools import cache

import torch
from torch import Tensor

from rungauge.methods import team
from rungauge.methods.arguments import ArgumentError, one_of, whole
from rungauge.methods.precision import formats, noise, pages, rounding_kernel
from rungauge.methods.precision.formats import STORAGE, Format, FormatLike, Grid

ROUNDINGS = ("stochastic", "nearest")
_GRAIN = 1 << 18  # Fewer elements are rounded before another thread could start.
_PIECE = 1 << 22  # Bounds the temporaries of the operator path.
_rule = cache(rounding_kernel.rule)


def quantize(
    x: Tensor,
    format: FormatLike,
    rounding: str = "stochastic",
    out: Tensor | None = None,
    *,
    seed: int | None = None,
) -> Tensor:
    """The values of `x` rounded to `format`, in x's type or in `out`, which may be `x`.

    Values past the format's range saturate. NaN stays, and so do infinities if the format has them.
    Stochastic rounding is unbiased, and depends only on `seed` and each element's row-major index.
    Without a seed, one is drawn from PyTorch's generator. The result has no gradient.
    """
    format = formats.resolve(format)
    one_of("rounding", rounding, ROUNDINGS)
    _check_tensor("x", x)
    if out is not None:
        _check_out(x, out, format)
    key = None
    if rounding == "stochastic":
        if seed is None:
            seed = int(torch.randint(2**62, (), device="cpu"))
        key = noise.key(whole("seed", seed, 0))

    wide = torch.float64 if x.dtype == torch.float64 else torch.float32
    narrower = out is not None and STORAGE[wide].holds(STORAGE[out.dtype])
    grid = formats.grid_within(format, x.dtype if out is None else out.dtype if narrower else wide)
    source = x.detach().to(wide).resolve_neg().contiguous()
    direct = out is not None and _takes_directly(out, source)
    target = out.detach() if out is not None and direct else pages.empty_like(source)
    compiled = source.is_cpu and wide == torch.float32
    (_by_kernel if compiled else by_operators)(source.view(-1), target.view(-1), grid, key)
    if out is None:
        # In x's memory layout, on which a caller's views may depend.
        return target.to(x.dtype) if x.is_contiguous() else torch.empty_like(x).copy_(target)
    if direct:
        torch.autograd.graph.increment_version(out)
    else:
        out.detach().copy_(target)
    return out


def _check_tensor(name: str, tensor: object) -> None:
    if not isinstance(tensor, Tensor):
        raise ArgumentError(f"{name} is a {type(tensor).__name__}. Use torch.as_tensor({name}).")
    if tensor.dtype not in STORAGE or tensor.layout != torch.strided or tensor.is_nested:
        raise ArgumentError(
            f"{name} is a {tensor.layout} tensor of {tensor.dtype}. Use a dense floating-point one."
        )


def _check_out(x: Tensor, out: Tensor, format: Format) -> None:
    _check_tensor("out", out)
    if (out.shape, out.device) != (x.shape, x.device):
        raise ArgumentError(
            f"out is {tuple(out.shape)} on {out.device}. Make it as x: {tuple(x.shape)} on "
            f"{x.device}."
        )
    if any(step == 0 and size > 1 for step, size in zip(out.stride(), out.shape, strict=True)):
        raise ArgumentError("out is an expanded view, whose elements share memory. Clone it.")
    if not any(STORAGE[out.dtype].holds(grid) for grid in (format.grid, STORAGE[x.dtype])):
        raise ArgumentError(f"out is {out.dtype}, which cannot hold {format}. Use {x.dtype}.")


def _takes_directly(out: Tensor, source: Tensor) -> bool:
    """Not if it is a shifted view of the source, which would be overwritten before it is read."""
    shift = abs(out.data_ptr() - source.data_ptr())
    alike = out.dtype == source.dtype and out.is_contiguous() and not out.is_neg()
    return alike and not 0 < shift < source.nbytes


def _by_kernel(source: Tensor, target: Tensor, grid: Grid, key: int | None) -> None:
    values, rounded, rule = source.numpy(), target.numpy(), _rule(grid)

    def round_part(start: int, stop: int) -> None:
        arrays = values[start:stop], rounded[start:stop]
        if key is None:
            rounding_kernel.round_to_nearest(*arrays, rule)
        else:
            rounding_kernel.round_stochastically(*arrays, start, rule, key)

    team.split(round_part, len(values), _GRAIN)


def by_operators(source: Tensor, target: Tensor, grid: Grid, key: int | None) -> None:
    """The same bits as the kernel gives, for float64 and for other devices."""
    for start in range(0, len(source), _PIECE):
        values = source[start : start + _PIECE].double()
        magnitude = values.clamp(grid.lowest, grid.highest).abs()
        leading_one = (magnitude.view(torch.int64) & 0x7FF << 52).view(torch.float64)
        spacing = (leading_one * 2.0**-grid.mantissa_bits).clamp(min=grid.quantum)
        steps = magnitude / spacing
        if key is None:
            steps = steps.round()
        else:
            indices = torch.arange(start, start + len(values), device=source.device)
            chance = (noise.tensor_bits(key, indices) >> 8).double() * 2.0**-24
            steps = steps.floor() + (chance < steps.frac())
        passes = ~values.isfinite() if grid.infinities else values.isnan()
        target[start : start + _PIECE] = values.where(passes, (steps * spacing).copysign(values))

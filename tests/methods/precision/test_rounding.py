import math
from fractions import Fraction

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.testing import assert_close

from rungauge import RungaugeError
from rungauge.methods.precision import FixedPoint, FloatingPoint, quantize

DTYPES = [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2]
FORMATS = [*DTYPES, "fp32", FloatingPoint(3, 1), FixedPoint(8, 8), FixedPoint(16, 16)]
ROUNDINGS = ["nearest", "stochastic"]


def same(left, right):
    assert_close(left, right, rtol=0, atol=0, equal_nan=True)


def every_kind(count=40_001):
    """Any bits, so subnormals and NaNs too; usual sizes; and exact ties."""
    bits = torch.randint(-(2**31), 2**31, (count,), dtype=torch.int32)
    edges = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, 1e-45, 3.4028e38])
    ties = [(bits >> shift << shift).view(torch.float32) for shift in (12, 15, 19, 20)]
    return torch.cat([bits.view(torch.float32), torch.randn(count), edges, *ties])


@pytest.mark.parametrize("dtype", DTYPES)
def test_nearest_is_pytorchs_cast_with_saturation(dtype):
    x, limit = every_kind(), torch.finfo(dtype).max
    keeps = x.isinf() & (dtype != torch.float8_e4m3fn)
    expected = x.where(keeps, x.clamp(-limit, limit)).to(dtype).float()
    same(rounded := quantize(x, dtype, "nearest"), expected)
    assert (rounded.signbit() == x.signbit())[~x.isnan()].all()


@example(1, 1, -0.75)
@given(st.integers(1, 12), st.integers(0, 12), st.floats(width=32, allow_nan=False))
def test_fixed_point_against_exact_fractions(integer_bits, fraction_bits, value):
    bound, unit = 2 ** (integer_bits + fraction_bits - 1), 2**fraction_bits
    steps = min(max(Fraction(min(max(value, -1e6), 1e6)) * unit, -bound), bound - 1)
    x, format = torch.full((19,), value), FixedPoint(integer_bits, fraction_bits)
    assert set((quantize(x, format, "nearest") * unit).tolist()) == {round(steps)}
    assert set((quantize(x, format) * unit).tolist()) <= {math.floor(steps), math.ceil(steps)}


@pytest.mark.parametrize(
    ("format", "low", "high"),
    [
        ("bf16", 1, 1 + 2**-7),
        ("bf16", 0, 2**-133),
        ("fp16", -(2**-23), -(2**-24)),
        ("e4m3", 416, 448),
        ("e5m2", 1.75, 2),
        (FixedPoint(4, 4), -0.0625, 0),
    ],
)
@pytest.mark.parametrize("chance", [1 / 64, 0.75])
def test_stochastic_is_unbiased_and_independent(format, low, high, chance):
    x = torch.full((200_000,), low + chance * (high - low))
    first, second = (quantize(x, format, seed=seed) for seed in (1, 2))
    assert set(first.unique().tolist()) == {low, high}
    up, noise = (first == high).float(), 5 / math.sqrt(len(x))
    assert up.mean() == pytest.approx(chance, abs=noise * math.sqrt(chance * (1 - chance)))
    others = torch.stack([up, up.roll(1), up.roll(256), (second == high).float()])
    assert others.corrcoef()[0, 1:].abs().max() < noise


@pytest.mark.parametrize("format", FORMATS, ids=str)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_the_kernel_and_the_operators_agree(format, rounding):
    x = every_kind(5000)
    x = x[~(x.abs() > 32767)] if format == FixedPoint(16, 16) else x  # Its top is no float32.
    rounded = quantize(x, format, rounding, seed=3)
    same(quantize(x.double(), format, rounding, seed=3), rounded.double())
    same(quantize(rounded, format, rounding), rounded)


def test_float64_is_rounded_once():
    x = torch.tensor([1 + 2**-8 + 2**-40], dtype=torch.float64)
    assert quantize(x, "bf16", "nearest").item() == 1 + 2**-7


def test_saturation_stays_on_the_grid_of_both_types():
    assert quantize(torch.tensor(1e9), FixedPoint(16, 16)).item() == 32768 - 2**-9
    assert quantize(torch.tensor(65504).half(), " BF16", "nearest").item() == 65280
    assert quantize(torch.tensor(9.0).bfloat16(), FixedPoint(4, 12)).item() == 8 - 2**-5


def test_the_bits_depend_on_neither_threads_nor_strides(threads):
    x = torch.randn(1031, 1033)
    expected = quantize(x, "bf16", seed=5)
    threads(3)
    same(quantize(x, "bf16", seed=5), expected)
    same(quantize(x.T.contiguous().T, "bf16", seed=5), expected)
    torch.manual_seed(1)
    drawn = quantize(x, "bf16")
    assert not quantize(x, "bf16").equal(drawn)
    torch.manual_seed(1)
    same(quantize(x, "bf16"), drawn)


def test_out():
    x = torch.randn(40, 50)
    expected, shared = quantize(x, "bf16", seed=0), torch.cat([x.flatten(), torch.ones(1)])
    for source, out in [
        (x, torch.empty(50, 40).T),
        (x, torch.empty(40, 50, dtype=torch.bfloat16)),
        (shared[:-1].view(40, 50), shared[1:].view(40, 50)),
        (x, x),
    ]:
        assert quantize(source, "bf16", out=out, seed=0) is out
        same(out.float(), expected)
    assert x._version == 1
    assert quantize(torch.ones(0, 3), "fp8").shape == (0, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: quantize(x, "int4"), "format is 'int4'"),
        (lambda x: quantize(x, "bf16", "up"), "rounding is 'up'"),
        (lambda x: quantize(x.long(), "bf16"), "torch.int64"),
        (lambda x: quantize(x.to_sparse(), "bf16"), "sparse"),
        (lambda x: quantize([1.0], "bf16"), "x is a list"),
        (lambda x: quantize(x, "bf16", out=x[:2]), r"out is \(2,\)"),
        (lambda x: quantize(x, "bf16", out=x[:1].expand(4)), "share memory"),
        (lambda x: quantize(x, "bf16", out=x.half()), "cannot hold"),
        (lambda x: quantize(x, "bf16", seed=1.5), "seed is 1.5"),
        (lambda x: FixedPoint(0, 8), "integer_bits is 0"),
        (lambda x: FloatingPoint(9, 2), "exponent_bits is 9"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(RungaugeError, match=message):
        call(torch.ones(4))


@pytest.mark.gpu
@pytest.mark.parametrize("format", FORMATS, ids=str)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_gpu_gives_the_same_bits(format, rounding):
    x = every_kind()
    same(quantize(x.cuda(), format, rounding, seed=3).cpu(), quantize(x, format, rounding, seed=3))

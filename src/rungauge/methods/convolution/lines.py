"""A value for kernels that lives in vector registers: a line of 16 complex numbers.

In memory a line is 32 floats, the real parts and then the imaginary ones. LLVM's vectoriser does
not keep such sums in registers across a loop, so their few operations are spelled out.
"""

from typing import Any

from llvmlite import ir
from numba.extending import models, register_model

from rungauge.methods.compiler import codegen, element, intrinsic, types

LANES = 16
WIDTH = 2 * LANES
_HALF = ir.VectorType(ir.FloatType(), LANES)
_WHOLE = ir.ArrayType(_HALF, 2)
_WORD = ir.IntType(32)
_WORDS = ir.VectorType(_WORD, LANES)


class LineType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Line")


class _LineModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _WHOLE)


register_model(LineType)(_LineModel)
_LINE = LineType()


def _halves_at(context: Any, builder: Any, array: Any, values: Any, at: Any = None) -> list[Any]:
    """Pointers to both halves of the line from `array[*index, at]`, along a contiguous axis."""
    index = [*codegen.unpack_tuple(builder, values[1]), at or context.get_constant(types.intp, 0)]
    first = builder.bitcast(element(context, builder, array, values[0], index), _HALF.as_pointer())
    return [first, builder.gep(first, [_WORD(1)])]


def _splat(builder: Any, value: Any) -> Any:
    lone = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _WORD(0))
    return builder.shuffle_vector(lone, lone, _WORDS(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(codegen.get_or_insert_function(builder.module, kind, name), arguments)


def _fused(builder: Any, total: Any, left: Any, right: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _HALF, left, right, total)


@intrinsic
def zero(context: Any) -> Any:
    return _LINE(), lambda *_: _WHOLE(None)


@intrinsic
def load(context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = _halves_at(context, builder, array, values)
        return codegen.pack_array(builder, [builder.load(half, align=4) for half in halves])

    return _LINE(array, types.UniTuple(types.intp, array.ndim - 1)), generate


@intrinsic
def store(context: Any, array: Any, index: Any, line: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for place, half in enumerate(_halves_at(context, builder, array, values)):
            builder.store(builder.extract_value(values[2], place), half, align=4)
        return context.get_dummy_value()

    return types.void(array, types.UniTuple(types.intp, array.ndim - 1), _LINE), generate


@intrinsic
def add_lanes(context: Any, array: Any, index: Any, line: Any, start: Any, stop: Any) -> Any:
    """`array[*index, : stop - start] += line[start:stop]`, taking the line as 32 reals."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = _halves_at(context, builder, array, values, builder.neg(values[3]))
        low, high = (_splat(builder, builder.trunc(value, _WORD)) for value in values[3:])
        name, alignment = f"llvm.masked.{{}}.v{LANES}f32.p0", _WORD(4)
        for place, half in enumerate(halves):
            lanes = _WORDS(list(range(place * LANES, (place + 1) * LANES)))
            mask = builder.and_(
                builder.icmp_signed(">=", lanes, low), builder.icmp_signed("<", lanes, high)
            )
            old = _call(builder, name.format("load"), _HALF, half, alignment, mask, _HALF(None))
            new = builder.fadd(old, builder.extract_value(values[2], place))
            _call(builder, name.format("store"), ir.VoidType(), new, half, alignment, mask)
        return context.get_dummy_value()

    row = types.UniTuple(types.intp, array.ndim - 1)
    return types.void(array, row, _LINE, types.intp, types.intp), generate


@intrinsic
def add_product(context: Any, total: Any, factor: Any, line: Any) -> Any:
    """`total + factor × line`, where the factor is a float32, a complex64 or another line."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (real, imaginary), (x, y) = (codegen.unpack_tuple(builder, values[i], 2) for i in (0, 2))
        parts = (
            [values[1]] if factor == types.float32 else codegen.unpack_tuple(builder, values[1], 2)
        )
        a, *rest = parts if factor == _LINE else [_splat(builder, value) for value in parts]
        real, imaginary = _fused(builder, real, a, x), _fused(builder, imaginary, a, y)
        for b in rest:
            real = _fused(builder, real, builder.fneg(b), y)
            imaginary = _fused(builder, imaginary, b, x)
        return codegen.pack_array(builder, [real, imaginary])

    if factor not in (types.float32, types.complex64, _LINE):
        return None
    return _LINE(_LINE, factor, _LINE), generate

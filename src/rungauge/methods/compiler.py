"""How the methods' loops are compiled, and the instructions that Numba has no words for."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numba.extending
from llvmlite import ir
from numba.core import cgutils

Function = TypeVar("Function", bound=Callable[..., Any])
Array = Any  # Of any type and layout that Numba takes.

_numba: Any = numba
types: Any = _numba.types
intrinsic: Callable[[Any], Any] = _numba.extending.intrinsic
overload: Callable[..., Callable[[Any], Any]] = _numba.extending.overload
codegen: Any = cgutils

# Python's check for division by zero would keep loops from being vectorised. Kernels allocate
# nothing, so they can do without Numba's runtime, whose reference counts cost ten atomics a row.
OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def _compiler(**options: bool) -> Callable[[Function], Function]:
    return lambda function: _numba.njit(**OPTIONS | options)(function)


#: Called from Python, without the GIL. Compiled on first use, and kept on disk.
kernel = _compiler(cache=True, nogil=True)
#: Called only from kernels, and inlined there.
part = _compiler(no_cpython_wrapper=True, forceinline=True)
#: A part that returns an array needs the runtime. So does its caller, or the array would leak.
view = _compiler(no_cpython_wrapper=True, forceinline=True, _nrt=True)
viewing_kernel = _compiler(cache=True, nogil=True, _nrt=True)


def element(context: Any, builder: Any, kind: Any, array: Any, indices: list[Any]) -> Any:
    """Generates the address of an array's element, unchecked."""
    fields = context.make_array(kind)(context, builder, array)
    return codegen.get_item_pointer(context, builder, kind, fields, indices)


@intrinsic
def prefetch(context: Any, array: Any, index: Any) -> Any:
    """Asks for the cache line of `array[index]`. An index past the end is harmless."""
    axes = getattr(array, "ndim", 1)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        indices = codegen.unpack_tuple(builder, values[1]) if axes > 1 else [values[1]]
        if isinstance(array, types.CPointer):
            address = builder.gep(values[0], indices)
        else:
            address = element(context, builder, array, values[0], indices)
        word, pointer = ir.IntType(32), codegen.voidptr_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = codegen.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read, in_every_cache, as_data = word(0), word(3), word(1)
        builder.call(
            function, [builder.bitcast(address, pointer), to_read, in_every_cache, as_data]
        )
        return context.get_dummy_value()

    place = types.UniTuple(types.intp, axes) if axes > 1 else types.intp
    return types.void(array, place), generate


@intrinsic
def pointer_to(context: Any, address: Any, like: Any) -> Any:
    """An address as a pointer to elements of the same type as `like`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return types.CPointer(like)(types.int64, like), generate


def _reinterpretation(source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(target))

    return intrinsic(lambda context, value: (target(source), generate))


bits_of = _reinterpretation(types.float32, types.uint32)
float_of = _reinterpretation(types.uint32, types.float32)

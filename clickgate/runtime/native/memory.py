"""Raw memory for kernels. Nothing here checks bounds: callers are handed validated arrays."""

from itertools import accumulate
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array
from numpy.typing import DTypeLike, NDArray

from clickgate.runtime.native.jit import intrinsic

_BYTES = ir.IntType(8).as_pointer()
_INT32 = ir.IntType(32)
LINE_BYTES = 64


def call_llvm(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def element(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    """The pointer to `array[index]`, counted through the whole array, for an intrinsic's first arguments."""
    start = arguments[0]
    if isinstance(signature.args[0], types.Array):
        start = context.make_array(signature.args[0])(context, builder, start).data
    return builder.gep(start, [context.cast(builder, arguments[1], signature.args[1], types.intp)])


@intrinsic
def read(_: Any, address: Any, index: Any, kind: Any) -> Any:
    """`read(address, i, np.int32)`: element i of the `kind`s that start at `address`, aligned or not."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        start = builder.inttoptr(arguments[0], context.get_value_type(signature.return_type).as_pointer())
        return builder.load(builder.gep(start, [arguments[1]]), align=1)

    return kind.instance_type(types.intp, types.intp, kind), generate


@intrinsic
def write(_: Any, address: Any, index: Any, value: Any) -> Any:
    """The reverse of `read`. The type of `value` says how wide an element is."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        start = builder.inttoptr(arguments[0], arguments[2].type.as_pointer())
        builder.store(arguments[2], builder.gep(start, [arguments[1]]), align=1)

    return types.void(types.intp, types.intp, types.unliteral(value)), generate


@intrinsic
def pointer_to(_: Any, address: Any, kind: Any) -> Any:
    """An address as a pointer to `kind`s."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(kind.instance_type)(types.intp, kind), generate


@intrinsic
def array_at(_: Any, address: Any, shape: Any, kind: Any) -> Any:
    """The array of `kind`s that lies at an address. `numba.carray` would need numba's runtime."""
    found = types.Array(kind.instance_type, len(shape), "C")

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        array, sizes = (
            context.make_array(found)(context, builder),
            cgutils.unpack_tuple(builder, arguments[1]),
        )
        item = ir.IntType(64)(found.dtype.bitwidth // 8)
        strides = [*accumulate(sizes[:0:-1], builder.mul, initial=item)][::-1]
        populate_array(array, builder.inttoptr(arguments[0], array.data.type), sizes, strides, item, None)
        return array._getvalue()

    return found(types.intp, types.UniTuple(types.intp, len(shape)), kind), generate


@intrinsic
def address_of(_: Any, array: Any) -> Any:
    """Where an array begins, or where a pointer leads."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        is_array = isinstance(array, types.Array)
        start = context.make_array(array)(context, builder, arguments[0]).data if is_array else arguments[0]
        return builder.ptrtoint(start, ir.IntType(64))

    return types.intp(array), generate


@intrinsic
def reinterpret(_: Any, array: Any, kind: Any) -> Any:
    """A pointer to the array's memory as `kind`s. The functions here take it in place of an array."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        start = context.make_array(array)(context, builder, arguments[0]).data
        return builder.bitcast(start, context.get_value_type(signature.return_type))

    return types.CPointer(kind.instance_type)(array, kind), generate


@intrinsic(prefer_literal=True)
def on_stack(_: Any, count: Any, kind: Any) -> Any:
    """Room for `count` of `kind`, until the kernel returns."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return cgutils.alloca_once(builder, context.get_value_type(kind.instance_type), count.literal_value)

    return types.CPointer(kind.instance_type)(count, kind), generate


@intrinsic
def at(_: Any, array: Any, index: Any) -> Any:
    """`array.flat[index]`, without the test for a negative index."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.load(element(context, builder, signature, arguments))

    return array.dtype(array, index), generate


@intrinsic
def put(_: Any, array: Any, index: Any, value: Any) -> Any:
    """`array.flat[index] = value`, without the test for a negative index."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], element(context, builder, signature, arguments))

    return types.void(array, index, array.dtype), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start bringing `array.flat[index]` into the cache. Harmless out of bounds."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(element(context, builder, signature, arguments), _BYTES)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(3), _INT32(1))

    return types.void(array, index), generate


@intrinsic
def bytes_at(_: Any, address: Any) -> Any:
    """An address as a pointer."""
    return types.CPointer(types.uint8)(types.intp), lambda _, builder, __, given: builder.inttoptr(
        given[0], _BYTES
    )


@intrinsic
def count_ones(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), generate


@intrinsic
def float_bits(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.bitcast(arguments[0], ir.IntType(64))

    return types.int64(types.float64), generate


def aligned_zeros(size: int, kind: DTypeLike = np.float32) -> NDArray[Any]:
    """An array that begins on a cache line, so that no aligned vector in it straddles two."""
    length = size * np.dtype(kind).itemsize
    raw = np.zeros(length + LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % LINE_BYTES
    return raw[start : start + length].view(kind)

"""Explicit float32 vectors for kernels. LLVM maps them onto whatever registers the CPU has.

A function that takes `like` makes a vector with as many lanes as that one.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from clickgate.runtime.native.jit import intrinsic
from clickgate.runtime.native.memory import call_llvm, element

_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
WIDTH = 16 if "+avx512f" in _FEATURES else 8
"""Lanes in a register. Narrower CPUs split each vector in two."""

WIDEST = 16
_INT32 = ir.IntType(32)
_POWER_SERIES = [math.log(2) ** n / math.factorial(n) for n in range(6)]


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.FloatType(), kind.lanes))


def _operation(signature: Any, emit: Callable[..., Any]) -> Any:
    """An intrinsic's answer, for one that needs only the builder and its arguments."""
    return signature, lambda context, builder, _, arguments: emit(builder, *arguments)


def shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, picks: list[int]) -> ir.Value:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(picks))(picks))


def spread(builder: ir.IRBuilder, scalar: ir.Value, lanes: int) -> ir.Value:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INT32(0))
    return shuffle(builder, single, single, [0] * lanes)


def _same_in_every_lane(builder: ir.IRBuilder, value: float, like: ir.Value) -> ir.Value:
    return spread(builder, like.type.element(value), like.type.count)


def _widen(builder: ir.IRBuilder, stored: ir.Value) -> ir.Value:
    """float32, int8, or float16 held as int16, to float32."""
    floats = ir.VectorType(ir.FloatType(), stored.type.count)
    if stored.type == floats:
        return stored
    if stored.type.element.width == 8:
        return builder.sitofp(stored, floats)
    # By shifting the bits and rebiasing the exponent, since not every CPU converts half floats.
    bits = builder.sext(stored, ir.VectorType(_INT32, floats.count))
    bits = builder.shl(bits, _same_in_every_lane(builder, 13, bits))
    shifted = builder.bitcast(builder.and_(bits, _same_in_every_lane(builder, 0x8FFFFFFF, bits)), floats)
    return builder.fmul(shifted, _same_in_every_lane(builder, 2.0**112, shifted))


@intrinsic(prefer_literal=True)
def zeros(_: Any, lanes: Any) -> Any:
    vector = Vector(lanes.literal_value)
    return _operation(vector(lanes), lambda *_: ir.VectorType(ir.FloatType(), vector.lanes)(None))


@intrinsic(prefer_literal=True)
def unroll(typing: Any, count: Any, body: Any, arguments: Any) -> Any:
    """`body(0, *arguments)`, `body(1, *arguments)` and so on, written out. LLVM may leave a loop rolled."""
    called = typing.resolve_function_type(body, (types.int64, *arguments), {})

    def generate(context: Any, builder: ir.IRBuilder, _: Any, given: Any) -> None:
        call, rest = context.get_function(body, called), cgutils.unpack_tuple(builder, given[2])
        rest = [context.cast(builder, *each) for each in zip(rest, arguments, called.args[1:], strict=True)]
        for index in range(count.literal_value):
            call(builder, [ir.IntType(64)(index), *rest])

    return types.void(count, body, arguments), generate


@intrinsic(prefer_literal=True)
def registers(_: Any, count: Any, like: Any) -> Any:
    """Room for `count` vectors. Indexed only by constants, as under `unroll`, it stays in registers."""
    return _operation(
        types.CPointer(like)(count, like),
        lambda builder, _, vector: cgutils.alloca_once(builder, vector.type, count.literal_value),
    )


@intrinsic
def splat(_: Any, number: Any, like: Any) -> Any:
    return _operation(like(types.float32, like), lambda builder, x, _: spread(builder, x, like.lanes))


@intrinsic
def load(_: Any, array: Any, index: Any, like: Any) -> Any:
    """The elements from `array.flat[index]` on, widened to float32."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        stored = ir.VectorType(context.get_value_type(array.dtype), like.lanes)
        pointer = builder.bitcast(element(context, builder, signature, arguments), stored.as_pointer())
        return _widen(builder, builder.load(pointer, align=1))

    return like(array, index, like), generate


@intrinsic
def load_expanded(_: Any, array: Any, index: Any, mask: Any, like: Any) -> Any:
    """As `load`, but the elements go to the lanes whose bits are set in `mask`; the others are zero."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        stored = ir.VectorType(context.get_value_type(array.dtype), like.lanes)
        bits = builder.trunc(arguments[2], ir.IntType(like.lanes))
        chosen = builder.bitcast(bits, ir.VectorType(ir.IntType(1), like.lanes))
        name = f"llvm.masked.expandload.v{like.lanes}{stored.element.intrinsic_name}"
        pointer = element(context, builder, signature, arguments)
        return _widen(builder, call_llvm(builder, name, stored, pointer, chosen, stored(None)))

    return like(array, index, types.uint64, like), generate


@intrinsic
def pick(_: Any, array: Any, places: Any, index: Any, like: Any) -> Any:
    """`array[places[index]]`, `array[places[index + 1]]` and so on. Gather instructions are slower."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        source = context.make_array(array)(context, builder, arguments[0]).data
        listed, vector = context.make_array(places)(context, builder, arguments[1]).data, arguments[3]
        for lane in range(like.lanes):
            place = builder.load(builder.gep(listed, [builder.add(arguments[2], ir.IntType(64)(lane))]))
            found = builder.load(
                builder.gep(source, [context.cast(builder, place, places.dtype, types.intp)])
            )
            vector = builder.insert_element(vector, found, _INT32(lane))
        return vector

    return like(array, places, types.intp, like), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        pointer = element(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(pointer, arguments[2].type.as_pointer()), align=1)

    return types.void(array, index, vector), generate


def _first_lanes(builder: ir.IRBuilder, count: ir.Value, lanes: int) -> ir.Value:
    places = ir.VectorType(_INT32, lanes)([*range(lanes)])
    return builder.icmp_signed("<", places, spread(builder, builder.trunc(count, _INT32), lanes))


@intrinsic
def load_first(_: Any, array: Any, index: Any, count: Any, like: Any) -> Any:
    """As `load` from float32s, but only the first `count` lanes; the others are zero."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        pointer, vector = element(context, builder, signature, arguments), arguments[3].type
        chosen, name = (
            _first_lanes(builder, arguments[2], like.lanes),
            f"llvm.masked.load.v{like.lanes}f32.p0",
        )
        return call_llvm(builder, name, vector, pointer, _INT32(4), chosen, vector(None))

    return like(array, index, types.int64, like), generate


@intrinsic
def store_first(_: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        pointer, chosen = (
            element(context, builder, signature, arguments),
            _first_lanes(builder, arguments[2], vector.lanes),
        )
        name = f"llvm.masked.store.v{vector.lanes}f32.p0"
        call_llvm(builder, name, ir.VoidType(), arguments[3], pointer, _INT32(4), chosen)

    return types.void(array, index, types.int64, vector), generate


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""
    name = f"llvm.fmuladd.v{a.lanes}f32"
    return _operation(a(a, a, a), lambda builder, *abc: call_llvm(builder, name, abc[0].type, *abc))


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """Lane by lane. A NaN in `b` is kept."""
    return _operation(a(a, a), lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def smaller(_: Any, a: Any, b: Any) -> Any:
    """Lane by lane. A NaN in `b` is kept."""
    return _operation(a(a, a), lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@intrinsic
def where_positive(_: Any, a: Any, b: Any) -> Any:
    """`b` in the lanes where `a` is above 0, and 0 in the others."""

    def emit(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", a, a.type(None)), b, a.type(None))

    return _operation(a(a, a), emit)


@intrinsic
def root(_: Any, vector: Any) -> Any:
    name = f"llvm.sqrt.v{vector.lanes}f32"
    return _operation(vector(vector), lambda builder, x: call_llvm(builder, name, x.type, x))


@intrinsic
def exp2(_: Any, vector: Any) -> Any:
    """2 to the power of lanes that are not above 0, to a relative 3e-6. Below -60 it gives 2⁻⁶⁰."""

    def emit(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        def constant(value: float) -> ir.Value:
            return _same_in_every_lane(builder, value, x)

        x = builder.select(builder.fcmp_ordered(">", x, constant(-60)), x, constant(-60))
        # Adding this rounds to a whole number, and leaves that number's biased exponent in the lowest bits.
        rounder = constant(1.5 * 2**23 + 127)
        rounded = builder.fadd(x, rounder)
        rest, series = builder.fsub(x, builder.fsub(rounded, rounder)), constant(_POWER_SERIES[-1])
        for term in _POWER_SERIES[-2::-1]:
            series = call_llvm(
                builder, f"llvm.fmuladd.v{vector.lanes}f32", x.type, series, rest, constant(term)
            )
        bits = builder.bitcast(rounded, ir.VectorType(_INT32, vector.lanes))
        power = builder.bitcast(builder.shl(bits, _same_in_every_lane(builder, 23, bits)), x.type)
        return builder.fmul(series, power)

    return _operation(vector(vector), emit)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, whose number is a power of two."""

    def emit(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        while half := x.type.count // 2:
            low, high = (shuffle(builder, x, x, [*range(start, start + half)]) for start in (0, half))
            x = builder.fadd(low, high)
        return builder.extract_element(x, _INT32(0))

    return _operation(types.float32(vector), emit)


@intrinsic(prefer_literal=True)
def leading_below(_: Any, array: Any, index: Any, bound: Any, lanes: Any) -> Any:
    """How many elements in a row from `array[index]` on lie below `bound`. It looks at `lanes` of them."""
    count = lanes.literal_value

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        stored = ir.VectorType(arguments[2].type, count)
        pointer = builder.bitcast(element(context, builder, signature, arguments), stored.as_pointer())
        compare = builder.fcmp_ordered if isinstance(array.dtype, types.Float) else builder.icmp_unsigned
        below = compare("<", builder.load(pointer, align=1), spread(builder, arguments[2], count))
        bits = builder.zext(builder.bitcast(below, ir.IntType(count)), ir.IntType(64))
        return builder.cttz(builder.not_(bits), ir.IntType(1)(1))

    return types.int64(array, index, array.dtype, lanes), generate


@intrinsic
def load_columns(_: Any, array: Any, starts: Any, column: Any) -> Any:
    """Four columns of WIDTH rows of float32s, as four vectors. Row i begins at `array.flat[starts[i]]`.

    Loading puts each row into its quarter or half of a register, so no shuffle has to cross those.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        first = builder.gep(arguments[0], [arguments[2]])

        def joined(rows: range) -> ir.Value:
            if half := len(rows) // 2:
                return shuffle(builder, joined(rows[:half]), joined(rows[half:]), [*range(8 * half)])
            row = builder.gep(first, [builder.load(builder.gep(arguments[1], [_INT32(rows[0])]))])
            return builder.load(builder.bitcast(row, ir.VectorType(ir.FloatType(), 4).as_pointer()), align=1)

        def mixed(left: ir.Value, right: ir.Value, *picks: int) -> ir.Value:
            return shuffle(
                builder, left, right, [start + pick for start in range(0, WIDTH, 4) for pick in picks]
            )

        a, b, c, d = (joined(range(row, WIDTH, 4)) for row in range(4))
        columns: list[ir.Value] = []
        for low in (0, 2):
            ab, cd = (mixed(*pair, low, WIDTH + low, low + 1, WIDTH + low + 1) for pair in ((a, b), (c, d)))
            columns += (mixed(ab, cd, at, at + 1, WIDTH + at, WIDTH + at + 1) for at in (0, 2))
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(Vector(WIDTH), 4)(array, starts, types.int64), generate


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _operation(a(a, a), lambda builder, a, b: getattr(builder, instruction)(a, b))

    overload(symbol, jit_options={"forceinline": True})(
        lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Vector) and a == b else None
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")

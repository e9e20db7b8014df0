"""Words that several threads read and write. All threads see these operations in the same order."""

from typing import Any

from llvmlite import ir
from numba import types

from clickgate.runtime.native.jit import intrinsic

_WORD = ir.IntType(64).as_pointer()


@intrinsic
def load(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, given: Any) -> ir.Value:
        return builder.load_atomic(builder.inttoptr(given[0], _WORD), "seq_cst", 8)

    return types.int64(types.intp), generate


@intrinsic
def exchange(_: Any, address: Any, value: Any) -> Any:
    """Store `value`, and return what was there."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, given: Any) -> ir.Value:
        return builder.atomic_rmw("xchg", builder.inttoptr(given[0], _WORD), given[1], "seq_cst")

    return types.int64(types.intp, types.int64), generate


@intrinsic
def claim(_: Any, address: Any, value: Any) -> Any:
    """Store `value` if the word is 0, and return whether it was."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, given: Any) -> ir.Value:
        swapped = builder.cmpxchg(builder.inttoptr(given[0], _WORD), given[1].type(0), given[1], "seq_cst")
        return builder.extract_value(swapped, 1)

    return types.boolean(types.intp, types.int64), generate

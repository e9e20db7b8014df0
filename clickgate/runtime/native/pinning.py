"""Keeps a kernel's large, unchanging argument in native form.

Numba converts every array of a tuple anew at each call, which shows when it scores a single row.
"""

from typing import Any, NoReturn

import numba
import numpy as np
from llvmlite import ir
from numba import types

from clickgate.runtime.native.jit import intrinsic, kernel
from clickgate.runtime.native.memory import aligned_zeros

_ROOM_BYTES = 4_096


class Pinned:
    """`address` is good for as long as this lives."""

    def __init__(self, value: tuple[Any, ...], kind: types.Type) -> None:
        if numba.typeof(value) != kind:
            raise TypeError(f"A kernel would read {numba.typeof(value)} as {kind}.")
        self.value, self._room = value, aligned_zeros(_ROOM_BYTES, np.uint8)
        self.address = self._room.ctypes.data
        _pin(self.address, value)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A pinned value cannot be copied: its address would lead nowhere.")


def reader_of(kind: types.Type) -> Any:
    """`read(address)`, for kernels: the value of `kind` that is pinned there."""

    @intrinsic
    def read(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> ir.Value:
            return builder.load(builder.inttoptr(arguments[0], context.get_value_type(kind).as_pointer()))

        return kind(types.intp), generate

    return read


@intrinsic
def _store(_: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> None:
        if context.get_abi_sizeof(arguments[1].type) > _ROOM_BYTES:
            raise TypeError(f"{value} is too large to pin.")
        builder.store(arguments[1], builder.inttoptr(arguments[0], arguments[1].type.as_pointer()))

    return types.void(types.intp, value), generate


@kernel
def _pin(address: int, value: Any) -> None:
    _store(address, value)

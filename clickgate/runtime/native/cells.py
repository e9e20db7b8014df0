"""Reads a column's cells in a kernel, whether they lie in Arrow's buffers or in a Python list."""

from typing import Any

from numba.extending import overload

from clickgate.runtime.native import arrow, lists

Column = arrow.Column | lists.Column


def _by_kind_of_column(name: str) -> Any:
    def read(*_: object) -> None:
        raise TypeError(f"Only a kernel can call `{name}`.")

    @overload(read, strict=False, jit_options={"forceinline": True})
    def choose(*arguments: Any) -> Any:
        chosen = getattr(arrow if arguments[0].instance_class is arrow.Column else lists, name)
        return lambda *arguments: chosen(*arguments)

    return read


present, presence, number = map(_by_kind_of_column, ("present", "presence", "number"))
members, first_word, text = map(_by_kind_of_column, ("members", "first_word", "text"))

"""Reads a column's cells in a kernel, from Arrow's buffers, from a Python list or from plain memory."""

from typing import Any

from numba.extending import overload

from clickgate.runtime.native import arrow, flat, lists

Column = arrow.Column | lists.Column | flat.Column
Batch = int | flat.Batch
_READERS = {lists.Column: lists, flat.Column: flat, flat.Batch: flat}


def _by_kind_of_column(name: str) -> Any:
    def read(*_: object) -> None:
        raise TypeError(f"Only a kernel can call `{name}`.")

    @overload(read, strict=False, jit_options={"forceinline": True})
    def choose(*arguments: Any) -> Any:
        chosen = getattr(_READERS.get(getattr(arguments[0], "instance_class", int), arrow), name)
        return lambda *arguments: chosen(*arguments)

    return read


present, presence, number = map(_by_kind_of_column, ("present", "presence", "number"))
members, first_word, text = map(_by_kind_of_column, ("members", "first_word", "text"))


child, fetch_ahead, pairs = map(_by_kind_of_column, ("child", "fetch_ahead", "pairs"))

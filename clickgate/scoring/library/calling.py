"""Calls a library's object file from Python as a C program would, so that an export can be tried."""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import POINTER, c_char, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding
from numpy.typing import NDArray

from clickgate.errors import ClickgateError

Values = Sequence[bytes | None] | NDArray[np.float64]
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "open": (c_int, c_void_p, c_char_p, c_void_p, c_size_t, c_void_p, c_size_t),
    "reload": (c_int, c_void_p, c_char_p),
    "score": (c_int, c_void_p, c_void_p, c_size_t, c_void_p, c_void_p),
    "close": (None, c_void_p),
    "message": (c_char_p, c_int),
}


class _Text(ctypes.Structure):
    _fields_ = (("data", c_char_p), ("length", c_size_t))


class _Column(ctypes.Structure):
    _fields_ = (("texts", POINTER(_Text)), ("numbers", POINTER(c_double)), ("count", c_size_t))


class Result(ctypes.Structure):
    _fields_ = (("version", c_char * 16), ("age", c_int64), ("unreadable", c_int64), ("degraded", c_int64))


class Library:
    def __init__(self, object_file: Path) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        # LLVM's older linker may put the code too far from its constants, and then aborts the process.
        self._engine = binding.create_lljit_compiler(use_jit_link=True)
        builder = binding.JITLibraryBuilder().add_object_file(str(object_file)).add_current_process()
        for name in _SIGNATURES:
            builder.export_symbol(f"clickgate_{name}")
        self._linked = builder.link(self._engine, "clickgate")
        self.functions = {
            name: ctypes.CFUNCTYPE(*types)(self._linked[f"clickgate_{name}"])
            for name, types in _SIGNATURES.items()
        }

    def call(self, name: str, *arguments: Any) -> None:
        if status := self.functions[name](*arguments):
            raise ClickgateError(self.functions["message"](status).decode())

    @contextmanager
    def opened(
        self, bundle: Path, columns: Sequence[str], objectives: Sequence[str] = ()
    ) -> Iterator["OpenModel"]:
        handle, names = c_void_p(), list[Any]()
        for listed in (columns, objectives):
            names += (c_char_p * len(listed))(*map(str.encode, listed)), len(listed)
        self.call("open", ctypes.byref(handle), bytes(bundle), *names)
        try:
            yield OpenModel(self, handle, columns, len(objectives) or 1)
        finally:
            self.call("close", handle)


class OpenModel(NamedTuple):
    library: Library
    handle: c_void_p
    columns: Sequence[str]
    outputs: int

    def score(self, values: Mapping[str, Values], rows: int) -> tuple[NDArray[np.float64], Result]:
        """The scores, [rows, objectives], of columns that each have one value, or one for each row."""
        columns = (_Column * len(self.columns))(*(_column(values.get(name, ())) for name in self.columns))
        scores, result = np.empty((rows, self.outputs)), Result()
        self.library.call("score", self.handle, columns, rows, scores.ctypes.data, ctypes.byref(result))
        return scores, result


def _column(values: Values) -> _Column:
    if isinstance(values, np.ndarray):
        return _Column(None, (c_double * len(values))(*values), len(values))
    return _Column(
        (_Text * len(values))(*(_Text(text, len(text or b"")) for text in values)), None, len(values)
    )

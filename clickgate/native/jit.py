"""Compiles kernels for the host CPU on first use, and keeps the machine code on disk where it can."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# Without numba's runtime a kernel cannot allocate, and in return counts no references in its loops.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It runs without the GIL."""
    # numba would not notice a change in another file, so the name that it caches under carries them all.
    function.__qualname__ += f"_{_sources_digest(Path(function.__code__.co_filename).parent):08x}"
    try:
        return numba.njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        return numba.njit(function, nogil=True, **_OPTIONS)


def entry_point(compiled: Any, *examples: object) -> Callable[..., Any]:
    """A kernel's machine code for arguments typed like `examples`. Calls to it check no types."""
    return compiled.compile(tuple(map(numba.typeof, examples)))  # type: ignore[no-any-return]


def inline(function: Callable[..., Any]) -> Any:
    """A function that only kernels call. It is compiled into its callers."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


def outline(function: Callable[..., Any]) -> Any:
    """A function that only kernels call, and that is large enough to be left as a call."""
    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


@functools.cache
def _sources_digest(package: Path) -> int:
    native = Path(__file__).parent
    sources = (*sorted(native.glob("*.py")), *sorted(package.glob("*kernel*.py")))
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))

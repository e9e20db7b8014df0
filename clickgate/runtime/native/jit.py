"""Compiles kernels for the host CPU on first use, and keeps the machine code on disk where it can."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba.extending

# Without numba's runtime a kernel cannot allocate, and in return counts no references in its loops.
_compile: Any = functools.partial(numba.njit, _nrt=False, error_model="numpy")
_NOT_FROM_PYTHON = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

# numba's annotations overlook that the callers of an intrinsic do not pass its first parameter.
intrinsic: Any = numba.extending.intrinsic


def kernel(function: Callable[..., Any], *, nogil: bool = True) -> Any:
    """A function that Python calls. It runs without the GIL."""
    # numba would not notice a change in another file, so the cached name carries a digest of them all.
    function.__qualname__ += f"_{_sources_digest(Path(function.__code__.co_filename).parent):08x}"
    try:
        return _compile(function, nogil=nogil, cache=True)
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        return _compile(function, nogil=nogil)


def kernel_with_gil(function: Callable[..., Any]) -> Any:
    """A kernel that reads Python's objects."""
    return kernel(function, nogil=False)


def is_cached(compiled: Any) -> bool:
    """Whether some process has left this kernel's machine code on disk."""
    folder = compiled.stats.cache_path
    return bool(folder) and any(Path(folder).glob(f"*.{compiled.py_func.__qualname__}-*.nbi"))


def entry_point(compiled: Any, *examples: object) -> Callable[..., Any]:
    """A kernel's machine code for arguments typed like `examples`. Calls to it check no types."""
    return compiled.compile(tuple(map(numba.typeof, examples)))


def inline(function: Callable[..., Any]) -> Any:
    """A function that only kernels call. It is compiled into its callers."""
    return _compile(function, forceinline=True, **_NOT_FROM_PYTHON)


def outline(function: Callable[..., Any]) -> Any:
    """A function that only kernels call, and that is large enough to be left as a call."""
    return _compile(function, **_NOT_FROM_PYTHON)


@functools.cache
def _sources_digest(package: Path) -> int:
    native = Path(__file__).parent
    # This package's kernels take the types of all others, and numba fails on a cache that names a lost type.
    kernels = native.parents[1].rglob("*kernel*.py") if package == native else package.glob("*kernel*.py")
    return zlib.crc32(
        b"".join(path.read_bytes() for path in (*sorted(native.glob("*.py")), *sorted(kernels)))
    )

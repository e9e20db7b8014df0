"""Imports Feast: plainly in a user's process, and in a fifth of the time in one of clickgate's own.

This is the only place where clickgate patches a library. Feast has typeguard recompile its classes, and
imports torch for image search. Skipping the first saves about 4.5 CPU seconds in each process, and the second
2 seconds and 180 MB. Feast has no switch for either. typeguard's only switch is `python -O`, for which no
installer compiles bytecode. tests/features/test_feast_import.py fails if either patch stops working or is no
longer needed.
"""

import sys
import threading
import warnings
from importlib.abc import MetaPathFinder

from clickgate.runtime.importing import is_own_process, large_imports

_lock = threading.Lock()


def import_feast() -> None:
    """Import Feast, if that has not been done. Call this before any `from feast import`."""
    with _lock:
        if "feast" in sys.modules:
            return
        with warnings.catch_warnings():  # Feast changes the warning filters as it loads
            if is_own_process():
                _import_quickly()
            else:
                import feast  # noqa: F401


def _import_quickly() -> None:
    """Import Feast with typeguard's decorator disabled and torch hidden, and then restore both."""
    import typeguard

    typechecked, no_torch = typeguard.typechecked, _NoTorch()
    typeguard.typechecked = lambda target: target  # type: ignore[assignment]
    sys.meta_path.insert(0, no_torch)
    try:
        with large_imports():
            import feast  # noqa: F401
    finally:
        typeguard.typechecked = typechecked
        sys.meta_path.remove(no_torch)


class _NoTorch(MetaPathFinder):
    """Hides torch from imports in the thread that created it."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, name: str, *_: object) -> None:
        if name == "torch" and threading.get_ident() == self._thread:
            raise ModuleNotFoundError("No module named 'torch'", name=name)

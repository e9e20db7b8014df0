"""Imports Feast in a fifth of its usual time."""

import sys
import threading
from importlib.abc import MetaPathFinder

from clickgate.importing import large_imports

_turn = threading.Lock()


def import_feast() -> None:
    """Call it before any `from feast import`.

    Feast has typeguard recompile its classes, which `python -O` skips too, and loads torch if it can, for
    features that clickgate does not use.
    """
    with _turn:
        if "feast" in sys.modules:
            return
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
    """To the thread that makes it, torch looks as if it were not installed."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, name: str, *_: object) -> None:
        if name == "torch" and threading.get_ident() == self._thread:
            raise ModuleNotFoundError("No module named 'torch'", name=name)

"""Halves the time that the large tools take to import, and to unload."""

import atexit
import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from clickgate.runtime.progress import show_progress

_claimed = threading.Event()


@contextmanager
def large_imports() -> Iterator[None]:
    """Modules stay for good, so the garbage collector need not search them again and again as they load."""
    was_enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            were_frozen = gc.get_freeze_count()
            gc.freeze()
            if not were_frozen:
                gc.unfreeze()  # into the oldest generation
        if was_enabled:
            gc.enable()


def claim_process() -> None:
    """Say that this process runs nothing but clickgate, so that short cuts here disturb no user's code."""
    _claimed.set()
    show_progress()
    atexit.register(gc.freeze)  # skips the search for garbage at exit: a second, with the tools loaded


def is_own_process() -> bool:
    return _claimed.is_set()

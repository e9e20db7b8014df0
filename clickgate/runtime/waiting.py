"""A long wait that Ctrl-C and SIGTERM always interrupt.

Python runs a signal's handler in the main thread, but the operating system may hand the signal to any thread.
Nothing then wakes a main thread that blocks without a limit, and the signal has no effect.
"""

import time
from collections.abc import Callable

_LOOK_EVERY_SECONDS = 0.05


def wait_until(condition: Callable[[], bool], seconds: float | None = None) -> None:
    """Return once `condition` holds, or after `seconds` if they are given."""
    began = time.monotonic()
    while not condition() and (seconds is None or time.monotonic() - began < seconds):
        time.sleep(_LOOK_EVERY_SECONDS)

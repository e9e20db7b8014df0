"""What the locks of both kinds of ledger share: waiting, signs of life, and a check that they still hold.

A holder gives a sign of life from a thread of its own for as long as it works. One that gives none for
`SILENCE_SECONDS` is frozen or lost, and nobody waits for it any longer.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from clickgate.errors import ClickgateError
from clickgate.runtime.login import login

logger = logging.getLogger(__name__)

SILENCE_SECONDS = 60.0
_SIGNS_A_SILENCE = 12
_FIRST_PAUSE_SECONDS = 0.005


class LockError(ClickgateError):
    """A command has lost a lock, or has given up waiting for one."""


class _Held(threading.local):
    def __init__(self) -> None:
        self.locks: list[tuple[str, Callable[[], bool]]] = []
        """Each of this thread's locks: its name, and how to ask whether it still holds."""


_held = _Held()


def this_process() -> str:
    """The name under which this process holds a lock. PostgreSQL keeps only its first 63 characters."""
    return f"clickgate process {os.getpid()} on {socket.gethostname()}, user {login()}"


def attempts(name: str, holder: Callable[[], str | None], *, longest_pause: float) -> Iterator[None]:
    """Yield for each attempt to take a lock, without end. A long wait is reported with the holder's name."""
    pause, looked, reported = _FIRST_PAUSE_SECONDS, time.monotonic(), None
    while True:
        yield
        if time.monotonic() - looked >= SILENCE_SECONDS / _SIGNS_A_SILENCE:
            looked, found = time.monotonic(), holder()
            if found and found != reported:
                logger.info(f"Waiting for the `{name}` lock, which is held by {found}")
                reported = found
        time.sleep(pause)
        pause = min(2 * pause, longest_pause)


@contextmanager
def giving_signs(sign: Callable[[], object]) -> Iterator[None]:
    """Call `sign` regularly from another thread while the block runs."""
    over = threading.Event()

    def keep_signing() -> None:
        while not over.wait(SILENCE_SECONDS / _SIGNS_A_SILENCE):
            sign()

    thread = threading.Thread(target=keep_signing, name="lock-signs", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@contextmanager
def holding(name: str, is_held: Callable[[], bool]) -> Iterator[None]:
    """Have `require_held` check this lock while the block runs, and once more at its end."""
    _held.locks.append((name, is_held))
    try:
        yield
        require_held()
    finally:
        _held.locks.remove((name, is_held))


def require_held() -> None:
    """Stop a thread that has lost one of its locks, before it commits or deletes anything."""
    for name, is_held in _held.locks:
        if not is_held():
            raise lost(name)


def lost(name: str) -> LockError:
    return LockError(
        f"This command lost its `{name}` lock: it was frozen or cut off from the ledger, or state/locks "
        "was replaced. It stopped because another may be doing the same work. Run it again."
    )

"""Progress for people. Steps log it under `clickgate`, and the command line shows it on standard error.

A child process or a worker uses `forwarding` to send its log records and bars to the process that started it,
which uses `receiving` to log them as its own. So a Python caller reads or silences all of them in one place.
"""

import json
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 10
_MARK = "\x01clickgate "
"""It opens a forwarded line, which may share its pipe with whatever libraries print."""
_RECORD_FIELDS = ("name", "levelno", "levelname", "process")


class _Destination(NamedTuple):
    write: Callable[[str], object]
    bar_seconds: float

    def send(self, **content: object) -> None:
        self.write(f"{_MARK}{json.dumps(content)}\n")


_destinations: list[_Destination] = []


class _Handler(logging.Handler):
    """Unlike `logging.StreamHandler`, it follows `sys.stderr` when a progress bar replaces that."""

    def emit(self, record: logging.LogRecord) -> None:
        if _destinations:
            fields = {name: getattr(record, name) for name in _RECORD_FIELDS}
            _destinations[-1].send(record=fields | {"msg": self.format(record)})
        else:
            print(self.format(record), file=sys.stderr, flush=True)


_HANDLER = _Handler()


def show_progress() -> None:
    """Print what clickgate logs. This is for a process of our own: a Python caller configures `logging`."""
    own = logging.getLogger("clickgate")
    own.addHandler(_HANDLER)
    own.setLevel(logging.INFO)
    own.propagate = False


@contextmanager
def forwarding(write: Callable[[str], object], bar_seconds: float = 0.2) -> Iterator[None]:
    """In a process of our own, give `write` a line for each log record, and for a bar every `bar_seconds`."""
    show_progress()
    _destinations.append(_Destination(write, bar_seconds))
    try:
        yield
    finally:
        _destinations.pop()


@contextmanager
def receiving() -> Iterator[Callable[[str], str | None]]:
    """Yield a function that logs or draws one line from `forwarding`.

    It returns the record's message, an empty text for a bar, and None for a line that was not forwarded.
    """
    shown, done = None, 0
    advance: Callable[[int], None]

    def receive(line: str) -> str | None:
        nonlocal shown, done, advance
        if _MARK not in line:
            return None
        content = json.loads(line.partition(_MARK)[2])
        if fields := content.get("record"):
            if (origin := logging.getLogger(fields["name"])).isEnabledFor(fields["levelno"]):
                origin.handle(logging.makeLogRecord(fields))
            return str(fields["msg"])
        if content["bar"] != shown:
            open_bar.close()
            shown, done = content["bar"], 0
            if shown:
                advance = open_bar.enter_context(progress_bar(*shown))
        if shown:
            advance(content["done"] - done)
            done = content["done"]
        return ""

    with ExitStack() as open_bar:
        yield receive


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield `advance(steps)`. A terminal gets a live bar; a log gets a bar on a new line now and then."""
    destination = _destinations[-1] if _destinations else None
    owns_terminal = sys.stderr.isatty() and threading.current_thread() is threading.main_thread()
    if not destination and owns_terminal and logger.isEnabledFor(logging.INFO):
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(title, total=total)
            yield lambda steps: bar.advance(task, steps)
        return

    done, last_line = 0, time.monotonic()

    def advance(steps: int) -> None:
        nonlocal done, last_line
        done += steps
        if time.monotonic() - last_line >= (
            destination.bar_seconds if destination else _LOG_INTERVAL_SECONDS
        ):
            last_line, share = time.monotonic(), min(done / max(total, 1), 1)
            if destination:
                destination.send(bar=(title, total), done=done)
            else:
                logger.info(f"{title} [{'#' * round(20 * share):<20}] {share:.0%}")

    yield advance
    if destination:
        destination.send(bar=None)

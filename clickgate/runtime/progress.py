"""Progress for people. Steps log it under `clickgate`, and the command line shows it on standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 10


class _ToStandardError(logging.Handler):
    """Unlike `logging.StreamHandler`, it follows `sys.stderr` when a progress bar replaces that."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


_HANDLER = _ToStandardError()


def show_progress() -> None:
    """Print what clickgate logs. This is for a process of our own: a Python caller configures `logging`."""
    own = logging.getLogger("clickgate")
    own.addHandler(_HANDLER)
    own.setLevel(logging.INFO)
    own.propagate = False


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield `advance(steps)`. A terminal gets a live bar; a log gets a bar on a new line now and then."""
    if sys.stderr.isatty() and logger.isEnabledFor(logging.INFO):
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
        if time.monotonic() - last_line >= _LOG_INTERVAL_SECONDS:
            last_line = time.monotonic()
            share = min(done / max(total, 1), 1)
            logger.info(f"{title} [{'#' * round(20 * share):<20}] {share:.0%}")

    yield advance

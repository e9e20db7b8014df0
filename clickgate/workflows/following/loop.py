"""Repeats each of `follow`'s jobs in a thread of its own, so that a slow one holds up no other."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from clickgate.config.loading import CONFIG_FILE
from clickgate.errors import ClickgateError
from clickgate.health import following
from clickgate.runtime.failures import explained
from clickgate.runtime.waiting import wait_until
from clickgate.workflows.calling import workflow
from clickgate.workflows.following.jobs import Jobs
from clickgate.workflows.following.schedules import Schedules
from clickgate.workflows.workspace import Workspace

logger = logging.getLogger(__name__)

PAUSE_SECONDS = 5.0
_STOP_SECONDS = 20
"""A job that takes longer to end is left behind. Nothing that it does counts before its commit."""


class Follower:
    """The running loop."""

    def __init__(self, workspace: Workspace, *, beside_airflow: bool) -> None:
        self._workspace, self._settings = workspace, (workspace.root / CONFIG_FILE).read_bytes()
        self._stopping, self._jobs = threading.Event(), Jobs()
        self._problems: dict[str, str] = {}
        work: dict[str, Callable[[Workspace], object]] = {
            "reading the settings": self._follow_settings,
            "reading Kafka": self._jobs.read_ahead,
            "publishing clicks": self._jobs.publish_clicks,
            "ingesting": self._jobs.ingest,
            "learning": self._jobs.learn,
            "running the schedules": Schedules(self._stopping, beside_airflow=beside_airflow).run_due,
            "reporting": self._report,
        }
        self._threads = [
            threading.Thread(target=self._repeat, args=job, name=job[0], daemon=True) for job in work.items()
        ]

    @property
    def problems(self) -> list[str]:
        """A sentence for each job whose last attempt failed. It is tried again every few seconds."""
        return list(self._problems.copy().values())

    def wait(self, seconds: float | None = None) -> None:
        """Let it run for so long, or until it is interrupted."""
        wait_until(self._stopping.is_set, seconds)

    def _start(self) -> None:
        for thread in self._threads:
            thread.start()

    def _stop(self) -> None:
        self._stopping.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        if not any(thread.is_alive() for thread in self._threads):
            self._jobs.close()

    def _repeat(self, name: str, job: Callable[[Workspace], object]) -> None:
        while not self._stopping.is_set():
            try:
                # A second `follow` stands by for these, and takes over when the first has gone.
                is_exclusive = name in ("learning", "publishing clicks")
                with (
                    explained(),
                    self._workspace.ledger.lock(f"follow {name}") if is_exclusive else nullcontext(),
                ):
                    while not self._stopping.is_set():
                        has_more = job(self._workspace)
                        if self._problems.pop(name, None):
                            logger.info(f"{name.capitalize()} works again")
                        self._stopping.wait(0 if has_more else PAUSE_SECONDS)
            except Exception as error:
                cause = error if isinstance(error, ClickgateError) else f"{type(error).__name__}: {error}"
                if (problem := f"{name.capitalize()} fails: {cause}") != self._problems.get(name):
                    logger.warning(f"Warning: {problem}", exc_info=cause is not error)
                self._problems[name] = problem
                self._stopping.wait(PAUSE_SECONDS)

    def _follow_settings(self, workspace: Workspace) -> None:
        if (text := (workspace.root / CONFIG_FILE).read_bytes()) != self._settings:
            self._workspace, self._settings = Workspace.open(workspace.root), text
            logger.info(f"Following the new {CONFIG_FILE}")

    def _report(self, workspace: Workspace) -> None:
        following.report(workspace.storage, self._jobs.note, self.problems)


@workflow
@contextmanager
def follow(workspace: Workspace, *, beside_airflow: bool = False) -> Iterator[Follower]:
    """For the length of the block: ingest, publish clicks, and keep the champion learning behind the gate.

    It also monitors, trains and promotes on the workspace's schedules, unless it runs `beside_airflow`.

    >>> with clickgate.follow("ads", beside_airflow=True) as running:
    ...     running.wait(1)
    >>> running.problems
    []
    """
    _ = workspace.ledger, workspace.files  # A wrong address should stop the start.
    follower = Follower(workspace, beside_airflow=beside_airflow)
    follower._start()
    try:
        yield follower
    finally:
        follower._stop()

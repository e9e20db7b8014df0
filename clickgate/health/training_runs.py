"""Records the latest training, so that pages can show it while it runs and monitoring does not ask twice.

A running training renews its record every few seconds. One that is killed stops doing so, and within a minute
it no longer counts as running.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from clickgate.config.values import Frozen
from clickgate.health.state import load_state
from clickgate.storage import locks, records
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage

_RECORD = "training-run"
_BETWEEN_STEPS = timedelta(minutes=5)
"""How long an orchestrator may take to start the next step of a training."""


class TrainingRun(Frozen):
    started: datetime
    answers: datetime | None = None
    """The monitor's `retraining_due` when it started, which names the request that it answers."""
    running_until: datetime | None = None
    """When it stops counting as running unless it is renewed. This is wall time even on a simulated clock."""
    finished: datetime | None = None

    @property
    def is_running(self) -> bool:
        return self.running_until is not None and datetime.now(UTC) < self.running_until

    @property
    def text(self) -> str:
        return f"A training has been running since {self.started:%F %R} UTC."


def latest(ledger: Ledger) -> TrainingRun | None:
    return ledger.record(_RECORD, TrainingRun)


@contextmanager
def running(storage: Storage, *, is_last_step: bool = True) -> Iterator[None]:
    """Show a training as running while the block runs. The caller holds the `train` lock."""
    run = latest(storage.ledger)
    if run is None or not run.is_running:
        run = TrainingRun(started=storage.now(), answers=load_state(storage.ledger).retraining_due)

    def save(lease: timedelta | None, finished: datetime | None = None) -> None:
        changes = {"running_until": lease and datetime.now(UTC) + lease, "finished": finished}
        # A training must not fail, or have its own error hidden, for want of this record.
        with suppress(Exception), storage.ledger.transaction(routine=True) as transaction:
            records.put(transaction, _RECORD, run.model_copy(update=changes))

    lease = timedelta(seconds=locks.SILENCE_SECONDS)
    save(lease)
    try:
        with locks.giving_signs(lambda: save(lease)):
            yield
    except BaseException:
        save(None)
        raise
    if is_last_step:
        save(None, finished=storage.now())
    else:
        save(_BETWEEN_STEPS)

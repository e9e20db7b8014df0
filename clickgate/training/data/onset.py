"""The onset: when monitoring last saw the world begin to change. Training weighs the rows before it."""

from datetime import datetime

from clickgate.config.values import Frozen
from clickgate.storage import records
from clickgate.storage.ledger import Ledger

_RECORD = "training-window"


class _Onset(Frozen):
    since: datetime


def record_onset(ledger: Ledger, time: datetime) -> None:
    with ledger.transaction() as connection:
        records.put(connection, _RECORD, _Onset(since=time))


def recorded_onset(ledger: Ledger) -> datetime | None:
    record = ledger.record(_RECORD, _Onset)
    return record.since if record else None

"""Decides when scheduled training is due: after new logs have come, but at most once a period."""

from datetime import datetime

from clickgate.config.operations import Schedules
from clickgate.config.values import Frozen
from clickgate.registry import versions
from clickgate.storage import partitions, records
from clickgate.storage.stores import Storage

_RECORD = "training-cadence"


class _Claim(Frozen):
    time: datetime
    last_partition: int


def claim_training(storage: Storage, schedules: Schedules) -> bool:
    """Return True if training is due, and record that it has been claimed. Training by hand counts too."""
    period = schedules.train
    stored = partitions.stored(storage.ledger, partitions.LOG)
    if period is None or not stored:
        return False
    with storage.ledger.lock("cadence"):
        claim, now = storage.ledger.record(_RECORD, _Claim), storage.now()
        if claim and claim.last_partition >= stored[-1].number:
            return False
        earlier = [version.created for version in versions.every(storage.ledger)]
        earlier += [claim.time] if claim else []
        if earlier and (now - max(earlier) < period or stored[-1].created < max(earlier)):
            return False
        with storage.ledger.transaction() as connection:
            records.put(connection, _RECORD, _Claim(time=now, last_partition=stored[-1].number))
    return True

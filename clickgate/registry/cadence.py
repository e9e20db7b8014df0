"""Training at a cadence: new partitions ask for it, but only so often."""

from datetime import datetime

from clickgate.config.values import Frozen
from clickgate.logs import partitions
from clickgate.registry import versions
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace

_RECORD = "training-cadence"


class _Claim(Frozen):
    time: datetime
    last_partition: int


def claim_training(workspace: Workspace) -> bool:
    """True once a period, if logs have come since the last time. Training done by hand counts too."""
    period = workspace.config.schedules.train
    stored = partitions.stored(workspace, partitions.LOG)
    if period is None or not stored:
        return False
    with workspace.ledger.lock("cadence"):
        claim, now = workspace.ledger.record(_RECORD, _Claim), workspace.now()
        if claim and claim.last_partition >= stored[-1].number:
            return False
        earlier = [version.created for version in versions.every(workspace)] + ([claim.time] if claim else [])
        if earlier and (now - max(earlier) < period or stored[-1].created < max(earlier)):
            return False
        with workspace.ledger.transaction() as connection:
            put_record(connection, _RECORD, _Claim(time=now, last_partition=stored[-1].number))
    return True

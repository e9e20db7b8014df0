"""The onset: when monitoring last saw the world begin to change. Training weighs the rows before it."""

from datetime import datetime

from clickgate.config.values import Frozen
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace

_RECORD = "training-window"


class _Onset(Frozen):
    since: datetime


def record_onset(workspace: Workspace, time: datetime) -> None:
    with workspace.ledger.transaction() as connection:
        put_record(connection, _RECORD, _Onset(since=time))


def recorded_onset(workspace: Workspace) -> datetime | None:
    record = workspace.ledger.record(_RECORD, _Onset)
    return record.since if record else None

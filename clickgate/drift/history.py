"""The closed windows of `monitoring.history`, and the last in which each version was the champion."""

from datetime import UTC, datetime

import sqlalchemy as sa

from clickgate.drift.readings import Window
from clickgate.drift.state import load_state
from clickgate.storage import tables
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace

_WINDOWS, _MEASURED = "windows/", "measured/"


def keep(connection: sa.Connection, workspace: Workspace, window: Window) -> None:
    """Call it in the transaction that closes the window, or measures it again."""
    settings, key = workspace.config.monitoring, tables.records.c.key
    expired = key.startswith(_WINDOWS) & (key < _key(window.end - settings.history))
    connection.execute(tables.records.delete().where(expired))
    put_record(connection, _key(window.end), window)
    for reading in window.readings:
        if reading.role == "champion" and reading.rows >= settings.min_rows:
            last = connection.scalar(
                sa.select(tables.records.c.value).where(key == _MEASURED + reading.version)
            )
            if last is None or Window.model_validate(last).end <= window.end:
                put_record(connection, _MEASURED + reading.version, window)


def recent(workspace: Workspace, limit: int | None = None) -> list[Window]:
    """Oldest first."""
    table = tables.records.c
    query = sa.select(table.value).where(table.key.startswith(_WINDOWS))
    with workspace.ledger.read() as connection:
        found = connection.scalars(query.order_by(table.key.desc()).limit(limit)).all()
    return [*map(Window.model_validate, reversed(found))] or _from_before_history(workspace)


def ending_at(workspace: Workspace, end: datetime) -> Window | None:
    kept = workspace.ledger.record(_key(end), Window)
    return kept or next((window for window in _from_before_history(workspace) if window.end == end), None)


def last_as_champion(workspace: Workspace, version: str) -> Window | None:
    """The last window in which it served enough rows to be judged."""
    kept, fewest = workspace.ledger.record(_MEASURED + version, Window), workspace.config.monitoring.min_rows
    for window in [kept] if kept else _from_before_history(workspace):
        if any((r.version, r.role) == (version, "champion") and r.rows >= fewest for r in window.readings):
            return window
    return None


def _from_before_history(workspace: Workspace) -> list[Window]:
    """Earlier releases kept only the last window."""
    last = load_state(workspace).last_window
    return [last] if last else []


def _key(end: datetime) -> str:
    return f"{_WINDOWS}{end.astimezone(UTC):%Y%m%d%H%M%S}"

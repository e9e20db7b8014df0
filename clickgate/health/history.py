"""The closed windows of `monitoring.history`, and the last in which each version was the champion."""

from datetime import UTC, datetime

from clickgate.config.monitoring import Monitoring
from clickgate.health.readings import Window
from clickgate.health.state import load_state
from clickgate.storage import records
from clickgate.storage.ledger import Ledger, Transaction

_WINDOWS, _MEASURED = "windows/", "measured/"


def keep(connection: Transaction, monitoring: Monitoring, window: Window) -> None:
    """Call it in the transaction that closes the window, or measures it again."""
    records.delete_before(connection, _WINDOWS, _key(window.end - monitoring.history))
    records.put(connection, _key(window.end), window)
    for reading in window.readings:
        if reading.role == "champion" and reading.rows >= monitoring.min_rows:
            last = records.get(connection, _MEASURED + reading.version, Window)
            if last is None or last.end <= window.end:
                records.put(connection, _MEASURED + reading.version, window)


def recent(ledger: Ledger, limit: int | None = None) -> list[Window]:
    """Oldest first."""
    return records.under(ledger, _WINDOWS, Window, last=limit) or _from_before_history(ledger)


def ending_at(ledger: Ledger, end: datetime) -> Window | None:
    kept = ledger.record(_key(end), Window)
    return kept or next((window for window in _from_before_history(ledger) if window.end == end), None)


def last_as_champion(ledger: Ledger, monitoring: Monitoring, version: str) -> Window | None:
    """The last window in which it served enough rows to be judged."""
    kept, fewest = ledger.record(_MEASURED + version, Window), monitoring.min_rows
    for window in [kept] if kept else _from_before_history(ledger):
        if any((r.version, r.role) == (version, "champion") and r.rows >= fewest for r in window.readings):
            return window
    return None


def _from_before_history(ledger: Ledger) -> list[Window]:
    """Earlier releases kept only the last window."""
    last = load_state(ledger).last_window
    return [last] if last else []


def _key(end: datetime) -> str:
    return f"{_WINDOWS}{end.astimezone(UTC):%Y%m%d%H%M%S}"

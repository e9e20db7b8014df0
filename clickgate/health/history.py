"""Keeps the closed windows for `monitoring.history`, and for good each champion's last judged window."""

from datetime import UTC, datetime

from clickgate.config.monitoring import Monitoring
from clickgate.health import upgrades
from clickgate.health.readings import Reading, Window
from clickgate.health.state import load_state
from clickgate.storage import records
from clickgate.storage.ledger import Ledger, Transaction

_WINDOWS, _MEASURED = "windows/", "measured/"


def keep(transaction: Transaction, monitoring: Monitoring, window: Window) -> None:
    """Store a window that has just been closed or measured again, and drop those that have expired."""
    records.delete_before(transaction, _WINDOWS, _key(window.end - monitoring.history))
    records.put(transaction, _key(window.end), window)
    for version in _judged_champions(window, monitoring):
        last = records.get(transaction, _MEASURED + version, Window)
        if last is None or last.end <= window.end:
            records.put(transaction, _MEASURED + version, window)


def recent(ledger: Ledger, limit: int | None = None) -> list[Window]:
    """The newest `limit` windows, or all that are kept, oldest first."""
    kept = records.under(ledger, _WINDOWS, Window, last=limit)
    return kept or upgrades.history_from(load_state(ledger).last_window)


def ending_at(ledger: Ledger, end: datetime) -> Window | None:
    return ledger.record(_key(end), Window) or next((w for w in recent(ledger, 1) if w.end == end), None)


def last_as_champion(ledger: Ledger, monitoring: Monitoring, version: str) -> tuple[Window, Reading] | None:
    """The last window in which a version served enough rows as champion to be judged, and its reading."""
    kept = ledger.record(_MEASURED + version, Window)
    for window in [kept] if kept else recent(ledger, 1):
        if reading := _judged_champions(window, monitoring).get(version):
            return window, reading
    return None


def _judged_champions(window: Window, monitoring: Monitoring) -> dict[str, Reading]:
    min_rows = window.min_rows or monitoring.min_rows
    return {r.version: r for r in window.readings if r.role == "champion" and r.rows >= min_rows}


def _key(end: datetime) -> str:
    return f"{_WINDOWS}{end.astimezone(UTC):%Y%m%d%H%M%S}"

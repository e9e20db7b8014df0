"""Opens the monitoring records of releases 8b68a37 and e266d6c."""

from typing import Any

from clickgate.health.readings import Window


def event_with_window(event: Any) -> Any:
    """Neither release stored an event's window. An alert or a recovery bore that window's end as its time."""
    if isinstance(event, dict) and "window" not in event and event.get("kind") in ("alert", "recovery"):
        return event | {"window": event["time"]}
    return event


def history_from(last_window: Window | None) -> list[Window]:
    """Release 8b68a37 kept no history of windows, but only the last one, in the monitor's state."""
    return [last_window] if last_window else []

"""Opens the settings that release e266d6c stored."""

from typing import Any


def without_unread_columns(serving: Any) -> Any:
    """Drop the limit `serving.unread_columns`, whose place `serving.log_columns` has taken."""
    if isinstance(serving, dict):
        return {name: value for name, value in serving.items() if name != "unread_columns"}
    return serving

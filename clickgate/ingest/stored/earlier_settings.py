"""Moved to `clickgate.ingest.upgrades`."""

from clickgate.ingest.upgrades import ANOTHER_COLUMN, LINE_ID, Settings

__all__ = ["ANOTHER_COLUMN", "LINE_ID", "Settings"]

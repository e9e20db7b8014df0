"""The ledger's record of what has been published for each feature view."""

import hashlib
from datetime import datetime
from functools import cached_property
from typing import Any, Literal

from pydantic import model_validator

from clickgate.config.values import Frozen
from clickgate.features.views import View
from clickgate.storage.ledger import Ledger

PUBLISHED_RECORD = "features"
AFTER_PAUSE = "\0after the pause\0"
"""While a table's clock is paused, its newer rows are online under keys that begin with this."""


class Table(Frozen):
    """A view's rows as last computed, and which of them are online."""

    path: str | None = None
    """The list of its files, in the workspace's files."""
    last_partition: int = 0
    last_removal: int = 0
    last_stamp: datetime | None = None
    trimmed_through: datetime | None = None
    """The last stamp of the counts that were dropped because retention had cleared their logs."""
    paused_at: datetime | None = None
    """Where its clock stands, if the log has no times or is old. See `tables.pausing`."""
    expired_through: datetime | None = None
    """The last stamp that is too old to be online."""
    online_through: datetime | None = None
    """The last stamp whose time has come."""
    next_stamp: datetime | None = None
    """The first whose time has not."""

    @property
    def has_rows(self) -> bool:
        return self.last_stamp is not None


class Published(Frozen):
    format: Literal[2] = 2
    revision: int = 0
    """Goes up with every change."""
    tables: dict[str, Table] = {}

    @cached_property
    def digest(self) -> str:
        """Stands for what the online store must hold, and is kept there beside it."""
        online = {
            name: table.model_dump_json(include={"path", "paused_at", "expired_through", "online_through"})
            for name, table in self.tables.items()
            if table.has_rows
        }
        return hashlib.sha256(repr(sorted(online.items())).encode()).hexdigest()[:32]

    @property
    def has_rows(self) -> bool:
        return any(table.has_rows for table in self.tables.values())

    def present(self, view: View, now: datetime) -> datetime:
        """The time as of which a row without one is joined."""
        table = self.tables.get(view.name)
        return table.paused_at if table and table.paused_at else now

    @model_validator(mode="before")
    @classmethod
    def _from_first_format(cls, record: Any) -> Any:
        if not isinstance(record, dict) or record.get("format") != 1:
            return record
        tables = {name: dict(table) for name, table in record["tables"].items()}
        for table in tables.values():
            table["paused_at"] = table["last_stamp"] if table.pop("historical") else None
        return {"revision": record["revision"], "tables": tables}


def published(ledger: Ledger) -> Published:
    return ledger.record(PUBLISHED_RECORD, Published) or Published()

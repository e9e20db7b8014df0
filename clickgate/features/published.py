"""The ledger's record of what has been published for each feature view."""

import hashlib
from datetime import datetime
from functools import cached_property
from typing import Literal

from pydantic import model_validator

from clickgate.config.values import Frozen
from clickgate.features import upgrades
from clickgate.features.views import View
from clickgate.storage.ledger import Ledger

PUBLISHED_RECORD = "features"
AFTER_PAUSE = "\0after the pause\0"
"""While a table's clock is paused, its newer rows are online under keys that begin with this."""


class PublishedTable(Frozen):
    """Says where one view's feature rows are stored, and which of them are in the online store."""

    path: str | None = None
    """The file in the workspace's file store that lists the table's pieces."""
    last_partition: int = 0
    last_removal: int = 0
    last_stamp: datetime | None = None
    trimmed_through: datetime | None = None
    """The last stamp of the counts that were dropped because retention had cleared their logs."""
    paused_at: datetime | None = None
    """If the log is old or has no times, rows without a time are joined as of this: see `tables.pausing`."""
    expired_through: datetime | None = None
    """The last stamp that is too old to be online."""
    online_through: datetime | None = None
    """The last stamp that was not in the future when the table was published."""
    next_stamp: datetime | None = None
    """The first stamp that was in the future then, and so is not online yet."""

    @property
    def has_rows(self) -> bool:
        return self.last_stamp is not None


class PublishedFeatures(Frozen):
    format: Literal[2] = 2
    revision: int = 0
    """This number goes up with every change."""
    tables: dict[str, PublishedTable] = {}
    replicas: dict[str, str] = {}
    """For each view that has one, the file with all that the online store holds of it: see `replica`."""

    @cached_property
    def digest(self) -> str:
        """A hash of what the online store must hold. The store keeps it as its mark."""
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
        """Return the time as of which a row without a time is joined."""
        table = self.tables.get(view.name)
        return table.paused_at if table and table.paused_at else now

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, record: object) -> object:
        return upgrades.in_current_format(record)


def published(ledger: Ledger) -> PublishedFeatures:
    return ledger.record(PUBLISHED_RECORD, PublishedFeatures) or PublishedFeatures()

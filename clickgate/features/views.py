"""The feature views that a schema asks for, and the ledger's record of what has been published for them."""

import hashlib
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Literal

from pydantic import model_validator

from clickgate.config.schema import Counts, Field, Schema
from clickgate.config.values import Frozen
from clickgate.storage.workspace import Workspace

PUBLISHED_RECORD = "features"
STAMP = "event_timestamp"
"""The column that says from when a feature row holds."""
AFTER_PAUSE = "\0after the pause\0"
"""While a table's clock is paused, its newer rows are online under keys that begin with this."""

# Feast's join gives these names, and every name that ends in _y, a meaning of its own.
_UNSAFE_NAME = re.compile(
    r"rn|entity_row_id|event_\w*timestamp|.*_(y|yyyy|key)|.*__.*|.*[^a-z0-9_].*|[^a-z].*"
)


@dataclass(frozen=True)
class View:
    """One table of features about one entity: its side table or, with `counts`, its rolling counts."""

    entity: str
    key: str
    """The log's column that points at the entity."""
    fields: tuple[Field, ...]
    counts: Counts | None = None
    click_wait: timedelta = timedelta(0)

    @cached_property
    def name(self) -> str:
        """It changes with the definition, so versions with different definitions never share values."""
        span = self.counts and [self.counts.window.total_seconds(), self.counts.step.total_seconds()]
        definition = [self.key, [list(field) for field in self.fields], span, self.click_wait.total_seconds()]
        return f"{self.entity.rstrip('_')}_{'counts' if self.counts else 'side'}_{_digest(repr(definition))}"

    @property
    def join_key(self) -> str:
        return f"{self.entity}_key"

    @cached_property
    def stored_names(self) -> tuple[str, ...]:
        """The fields' names inside Feast, in the order of `fields`."""
        return tuple(
            f"field_{_digest(name)}" if _UNSAFE_NAME.fullmatch(name) or "\n" in name else name
            for name, _ in self.fields
        )

    @property
    def ttl(self) -> timedelta | None:
        """A value holds during [stamp, stamp + ttl). Side tables hold until they are replaced."""
        return self.counts.window if self.counts else None


def views(schema: Schema) -> tuple[View, ...]:
    found = []
    for name, entity in schema.entities.items():
        if entity.fields:
            found.append(View(name, entity.key, entity.fields))
        if entity.counts:
            found.append(View(name, entity.key, schema.count_fields(name), entity.counts, schema.click_wait))
    return tuple(found)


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


def published(workspace: Workspace) -> Published:
    return workspace.ledger.record(PUBLISHED_RECORD, Published) or Published()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]

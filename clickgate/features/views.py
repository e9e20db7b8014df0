"""The feature views that a schema asks for, and the ledger's record of what has been published for them."""

import hashlib
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal

from clickgate.config.schema import Counts, Field, Schema
from clickgate.config.values import Frozen
from clickgate.storage.workspace import Workspace

PUBLISHED_RECORD = "features"
STAMP = "event_timestamp"
"""The column that says from when a feature row holds."""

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
    """A view's rows as last computed."""

    path: str | None = None
    """In the workspace's files; none while the view has no rows."""
    last_partition: int = 0
    last_stamp: datetime | None = None
    next_stamp: datetime | None = None
    """The earliest stamp that is not online yet, because its time has not come."""
    historical: bool = False
    """The log has no real clock, or was older than the view's window when it arrived."""


class Published(Frozen):
    format: Literal[1] = 1
    revision: int = 0
    """Goes up whenever the online store changes."""
    tables: dict[str, Table] = {}
    online_store: str = ""
    """A digest of the store's address: a different store starts empty and must be filled."""

    def present(self, view: View, now: datetime) -> datetime:
        """The time as of which a row without one is joined. A historical log's clock stands at its end."""
        table = self.tables.get(view.name)
        return table.last_stamp if table and table.historical and table.last_stamp else now


def published(workspace: Workspace) -> Published:
    return workspace.ledger.record(PUBLISHED_RECORD, Published) or Published()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]

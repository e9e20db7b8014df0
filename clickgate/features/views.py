"""The feature views that a schema asks for."""

import hashlib
import re
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from clickgate.config.schema import Counts, Field, Schema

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
        """Holds a digest of the definition, so versions that define it differently never share values."""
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


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]

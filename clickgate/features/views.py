"""The feature views that a schema asks for."""

import hashlib
import re
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import NamedTuple

from clickgate.config.schema import Field, Recent, Schema
from clickgate.objectives import Objective, objectives_of

STAMP = "event_timestamp"
"""The column that says from when a feature row holds."""
KEY_SEPARATOR = "\x1f"
"""This character joins the parts of a key of several columns."""

# Feast's join gives these names, and every name that ends in _y, a meaning of its own.
_UNSAFE_NAME = re.compile(
    r"rn|entity_row_id|event_\w*timestamp|.*_(y|yyyy|key)|.*__.*|.*[^a-z0-9_].*|[^a-z].*"
)


class Rolling(NamedTuple):
    """A trailing window of the log that moves on every step."""

    window: timedelta
    step: timedelta


@dataclass(frozen=True)
class View:
    """One table of features about one entity: its side table, its counts or its recent clicks."""

    entity: str
    keys: tuple[str, ...]
    """The columns of a row that point at the entity."""
    fields: tuple[Field, ...]
    rolling: Rolling | None = None
    """Only counts and recent clicks have it. They are computed from the log."""
    wait: timedelta = timedelta(0)
    """How long its objective may follow an impression."""
    recent: Recent | None = None
    computed_by: tuple[str, ...] = ()
    """The definitions of the derived and side-table columns that the view reads. They enter its name."""
    side_tables: tuple[str, ...] = ()
    """The entities whose side tables those columns come from."""

    objective: Objective | None = None
    """The further objective that it counts or lists in place of clicks."""

    @cached_property
    def name(self) -> str:
        """The name holds a hash of the definition, so differently defined views never share values."""
        span = self.rolling and [length.total_seconds() for length in self.rolling]
        key = KEY_SEPARATOR.join(self.keys)
        definition: list[object] = [
            key,
            [list(field) for field in self.fields],
            span,
            self.wait.total_seconds(),
        ]
        definition += [*([self.recent.of, self.recent.last] if self.recent else []), *self.computed_by]
        definition += self.objective.meaning if self.objective else ()
        kind = "recent" if self.recent else "counts" if self.rolling else "side"
        return f"{self.entity.rstrip('_')}_{kind}_{_digest(repr(definition))}"

    @property
    def reads(self) -> tuple[str, ...]:
        """The columns of the log's rows that a rolling view sums up."""
        return tuple(dict.fromkeys((*self.keys, self.recent.of))) if self.recent else self.keys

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

    @cached_property
    def ttl(self) -> timedelta | None:
        """A value holds during [stamp, stamp + ttl). Side tables hold until they are replaced."""
        return self.rolling.window if self.rolling else None


def views(schema: Schema) -> tuple[View, ...]:
    found = []
    for name, entity in schema.entities.items():
        if entity.fields:
            found.append(View(name, entity.keys, entity.fields))
        if counts := entity.counts:
            for objective in (None, *counts.objectives):
                for window, fields in counts.fields_by_window(name, objective).items():
                    found.append(_rolling_view(schema, name, fields, Rolling(window, counts.step), objective))
        if recent := entity.recent:
            rolling = Rolling(recent.window, recent.step)
            found.append(
                _rolling_view(
                    schema, name, entity.rolling_fields(name)[-1:], rolling, recent.objective, recent
                )
            )
    return tuple(found)


def _rolling_view(
    schema: Schema,
    name: str,
    fields: tuple[Field, ...],
    rolling: Rolling,
    objective: str | None,
    recent: Recent | None = None,
) -> View:
    entity = schema.entities[name]
    sources = schema.sources(entity.reads if recent else entity.keys)
    sides = {n: e for n, e in sorted(schema.entities.items()) if sources & dict(e.fields).keys()}
    computed_by = [f"{n}: {d.sql}" for n, d in sorted(schema.derived.items()) if n in sources]
    computed_by += [f"{n} by {side.keys}" for n, side in sides.items()]
    # An expression reads a number otherwise than text.
    computed_by += [repr(sorted(f for f in schema.row_fields if f.name in sources))] if computed_by else []
    counted = objectives_of(schema).named(objective)
    return View(
        name,
        entity.keys,
        fields,
        rolling,
        counted.wait,
        recent,
        (*computed_by,),
        (*sides,),
        None if counted.is_main else counted,
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]

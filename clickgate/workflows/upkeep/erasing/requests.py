"""Checks what a person asked to erase, and records it. From then on no delivery brings those values back."""

from collections.abc import Iterator, Sequence

import polars as pl

from clickgate.config.schema import ID, Schema
from clickgate.errors import InputError
from clickgate.features.views import views
from clickgate.ingestion.erasure import erasures
from clickgate.ingestion.erasure.erasures import MASK, Erased, Erasure
from clickgate.ingestion.stored.unread import UNREAD
from clickgate.ingestion.values import cells
from clickgate.ingestion.values.chunks import folded
from clickgate.objectives import objectives_of
from clickgate.registry import versions
from clickgate.storage import partitions
from clickgate.workflows.upkeep.erasing.learners import versions_that_know
from clickgate.workflows.workspace import Workspace

MOST_VALUES, LONGEST_VALUE = 100_000, 4_096
_UNIT = "_unit"
"""This column of the prediction log holds the user id that chose between the canary and the champion."""


def for_values(
    workspace: Workspace, column: str, given: Sequence[object], actor: str, reason: str
) -> Erasure:
    schemas = [workspace.config.log_schema]
    schemas += [version.manifest.log_schema for version in versions.every(workspace.ledger)]
    column, values = _stored_spelling(workspace, column, schemas), _as_categories(given)
    is_multi = any((column, "multi") in schema.row_fields for schema in schemas)
    roles = {
        ID: [schema.columns.id for schema in schemas],
        _UNIT: [schema.columns.user for schema in schemas],
    }
    recent = (
        view for schema in schemas for view in views(schema) if view.recent and view.recent.of == column
    )
    histories = {view.fields[0].name for view in recent}
    histories |= {name for schema in schemas for name, listed in schema.histories.items() if listed == column}
    facts: dict[str, object] = {
        "aliases": [alias for alias, names in roles.items() if column in names],
        "histories": sorted(histories),
        "history_separators": {name: workspace.config.columns.separator_of(name) for name in histories},
        "separator": workspace.config.columns.separator_of(column) if is_multi else None,
        "versions": versions_that_know(workspace, column, values),
    }
    return _record(workspace, column, values, actor, reason, facts)


def for_column(workspace: Workspace, column: str, actor: str, reason: str) -> Erasure:
    readers = {"clickgate.yaml": workspace.config.log_schema}
    readers |= {version.name: version.manifest.log_schema for version in versions.kept(workspace.ledger)}
    column = _stored_spelling(workspace, column, list(readers.values()))
    if names := [name for name, schema in readers.items() if column in _named_by(schema)]:
        raise InputError(
            f"{column} is in use by {', '.join(names)}. A column can be dropped once the settings no longer "
            "name it and retention.versions has cleared the versions that read it."
        )
    if folded(column) in map(folded, workspace.config.serving.log_columns):
        raise InputError(f"serving.log_columns would log {column} again. Take it out of that list first.")
    return _record(workspace, column, [], actor, reason, {})


def _record(
    workspace: Workspace, column: str, values: list[str], actor: str, reason: str, facts: dict[str, object]
) -> Erasure:
    """Record the erasure in the ledger. Asking again for the same erasure marks it as unfinished."""
    if not reason.strip():
        raise InputError("Give a reason: it is kept in the ledger.")
    with workspace.ledger.lock("erasures"):
        earlier = erasures.every(workspace.ledger)
        new = Erasure.model_validate(
            {"id": f"e{len(earlier) + 1:06}", "column": column, "actor": actor, "time": workspace.now()}
            | {"reason": reason, **erasures.digests_of(values, earlier), **facts}
        )
        for start, end in reversed(list(Erased([new]).spans_in(reason))):
            reason = reason[:start] + MASK + reason[end:]
        same = next((one for one in earlier if (one.column, one.digests) == (column, new.digests)), None)
        erasure = (
            same.model_copy(update={"finished": False}) if same else new.model_copy(update={"reason": reason})
        )
        with workspace.ledger.transaction() as connection:
            erasures.record(connection, erasure)
    return erasure


def _as_categories(given: Sequence[object]) -> list[str]:
    """Read the values as a log's cells are read, so that 7, "7" and 7.0 are one value."""
    if not 0 < len(given) <= MOST_VALUES:
        raise InputError(f"Name from 1 to {MOST_VALUES:,} values to erase; {len(given):,} were given.")
    if not all(isinstance(value, str | int | float) for value in given):
        raise InputError("Give each value to erase as an argument of its own, as text or a number.")
    values = pl.Series(list(map(str, given))).to_frame().select(cells.category(pl.first(), ())).to_series()
    if values.has_nulls():
        raise InputError("One of the values to erase is blank. Nothing was erased.")
    if (values.str.len_chars() > LONGEST_VALUE).any():
        raise InputError(f"One of the values to erase is past the limit of {LONGEST_VALUE:,} characters.")
    return values.unique().to_list()


def _stored_spelling(workspace: Workspace, column: str, schemas: Sequence[Schema]) -> str:
    """Return the column as the workspace spells it. No error quotes it: it may be a misplaced value."""
    today = schemas[0]
    named = {folded(name): name for schema in reversed(schemas) for name in _named_by(schema)}
    known = named | {folded(one.column): one.column for one in erasures.every(workspace.ledger)}
    if name := known.get(folded(column)):
        if name in today.derived or name in today.rolling_names:
            sources = ", ".join(sorted(today.sources([name]) - {name, *today.derived, *today.rolling_names}))
            raise InputError(f"{name} is computed, and not stored with the rows. Its sources are: {sources}.")
        if name in _measurements(today):
            raise InputError(f"{name} says nothing about whose a row is. `remove` takes out a whole batch.")
        return name
    others = {folded(name): name for name in workspace.config.serving.log_columns}
    for name in () if folded(column) in others else _stored_names(workspace):
        if others.setdefault(folded(name), name) and folded(name) == folded(column):
            break
    if folded(column) not in others:
        listed = ", ".join(sorted({*known.values(), *others.values()})[:60])
        raise InputError(
            f"No stored row has that column, and no setting names it. The columns are: {listed}."
        )
    return others[folded(column)]


def _named_by(schema: Schema) -> set[str]:
    return {
        *filter(None, (*_measurements(schema), schema.columns.id)),
        *dict(schema.row_fields),
        *schema.derived,
    }


def _measurements(schema: Schema) -> list[str | None]:
    """Return the columns that say what happened and when, and not to whom."""
    columns = schema.columns
    return [*(one.name for one in objectives_of(schema)), columns.time, columns.weight, columns.impressions]


def _stored_names(workspace: Workspace) -> Iterator[str]:
    """Yield the names of the stored columns, starting with those of the newest partitions."""
    for partition in reversed(partitions.every(workspace.ledger)):
        rows = partitions.scan(workspace.storage, partition)
        names = rows.collect_schema().names()
        yield from (name for name in names if not name.startswith("_"))
        if UNREAD in names:
            sent = pl.col(UNREAD).explode(empty_as_null=False).struct.field("name").drop_nulls().unique()
            yield from rows.select(sent).collect().to_series()

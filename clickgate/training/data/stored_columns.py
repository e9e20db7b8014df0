"""Checks that the stored rows can give what today's settings ask of them, before any training."""

from collections.abc import Sequence

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import Field, Schema
from clickgate.errors import InputError
from clickgate.features.selection import fields_to_pick_by
from clickgate.ingestion.stored.fields import scan_as
from clickgate.ingestion.values import cells, labels
from clickgate.objectives import Objective, objectives_of
from clickgate.storage import partitions
from clickgate.storage.stores import Storage


def require_usable(storage: Storage, config: Config) -> list[str]:
    """Raise if a setting asks for what the stored rows cannot give. Return warnings about unused ones."""
    schema = config.log_schema
    stored = partitions.stored(storage.ledger, partitions.LOG)
    for name, derived in schema.derived.items():
        if absent := never_stored(storage, config, stored, schema, derived.unlisted):
            raise InputError(
                f"derived.{name} reads {absent[0]!r}, which no stored row has. Correct the name, or list the "
                "column under its entity if it is a side table's."
            )
    for field in schema.log_fields:
        if field.kind == "numeric":
            _require_numbers(storage, config, stored, schema, field)
    if absent := never_stored(storage, config, stored, schema, fields_to_pick_by(config)):
        raise InputError(f"training.where reads {absent[0]!r}, which no stored row has. Correct the name.")
    for objective in objectives_of(schema).further:
        _require_labels(storage, config, stored, objective)
    unused = sorted(config.derived.keys() - (config.where_schema or schema).derived.keys())
    return [f"Nothing uses derived.{name}. To make it a field, list it under `columns`." for name in unused]


def never_stored(
    storage: Storage,
    config: Config,
    stored: Sequence[partitions.Partition],
    schema: Schema,
    fields: Sequence[Field],
) -> list[str]:
    """The fields that have no value in any of these partitions. The newest are read first."""
    empty = list(fields)
    for partition in reversed(stored):
        if not empty:
            break
        earlier = scan_as(storage, config, [partition], schema, empty).collect()
        empty = [field for field in empty if is_empty(earlier.get_column(field.name))]
    return [field.name for field in empty]


def is_empty(values: pl.Series) -> bool:
    """Whether every cell is missing, or is an empty list."""
    filled = values.list.len() > 0 if isinstance(values.dtype, pl.List) else values.is_not_null()
    return not filled.any()


def _require_numbers(
    storage: Storage, config: Config, stored: list[partitions.Partition], schema: Schema, field: Field
) -> None:
    """Refuse a numeric field that holds words. While it had no role it was stored as unchecked text."""
    for partition in {stored[0], stored[-1]} if stored else ():
        rows = partitions.scan(storage, partition)
        if rows.collect_schema().get(field.name) == pl.String:
            texts = rows.select(cells.text(cells.column(field.name), cells.NO_NUMBER)).collect().to_series()
            numbers = scan_as(storage, config, [partition], schema, [field]).collect()[field.name]
            wrong = texts.filter(numbers.is_null()).drop_nulls()
            if len(wrong) > config.source.max_bad_share * len(texts):
                raise InputError(
                    f"{field.name!r} is read as a number, but {len(wrong) / len(texts):.0%} of its stored "
                    f"values are none, such as {wrong[0][:40]!r}. List it under columns.categorical or, for "
                    "decimal commas, set source.decimal."
                )


def _require_labels(
    storage: Storage, config: Config, stored: Sequence[partitions.Partition], objective: Objective
) -> None:
    """Refuse a further objective that has no labels, or whose column holds something else."""
    has_events, name = partitions.last(storage.ledger, partitions.events(objective.name)), objective.name
    for partition in reversed(stored):
        rows = partitions.scan(storage, partition)
        if (spelled := labels.column_of(objective, rows.collect_schema().names())) is None:
            continue
        texts = rows.select(cells.column(spelled).cast(pl.String)).collect().to_series()
        wrong = texts.filter(labels.unreadable(objective, texts, config.source))
        if len(wrong) > config.source.max_bad_share * len(texts):
            fix = (
                "Set its `task: regression`, or spell the labels out in source.labels."
                if objective.task.predicts_clicks
                else "For decimal commas, set source.decimal."
            )
            raise InputError(
                f"objectives.{name}: {len(wrong) / len(texts):.0%} of its stored values are no "
                f"labels, such as {wrong[0][:40]!r}. {fix}"
            )
        read = texts.to_frame().select(labels.further_label(objective, pl.first(), config.source)).to_series()
        if objective.task.predicts_clicks and read.has_nulls() and read.min() == 1 and not has_events:
            raise InputError(f"objectives.{name}: its cells are either 1 or empty; {labels.EMPTY_LABEL}.")
        if read.count():
            return
    if not has_events:
        raise InputError(
            f"objectives.{name}: no stored row has that column, and none of its events has come. Correct the "
            "name, or deliver events with `ingest --objective` or through /feedback."
        )

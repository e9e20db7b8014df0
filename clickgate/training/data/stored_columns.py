"""Checks that the stored rows can give what today's settings ask of them, before any training."""

import logging

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import Field, Schema
from clickgate.errors import InputError
from clickgate.ingest.stored.fields import scan_as
from clickgate.ingest.values import cells
from clickgate.registry.judging.history import never_stored
from clickgate.storage import partitions
from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)


def require_usable(storage: Storage, config: Config) -> None:
    schema = config.log_schema
    stored = partitions.stored(storage.ledger, partitions.LOG)
    for name in config.derived.keys() - schema.derived.keys():
        logger.warning(f"Warning: nothing uses derived.{name}. To make it a field, list it under `columns`.")
    for name, derived in schema.derived.items():
        if absent := never_stored(storage, config, stored, schema, derived.unlisted):
            raise InputError(
                f"derived.{name} reads {absent[0]!r}, which no stored row has. Correct the name, or list the "
                "column under its entity if it is a side table's."
            )
    for field in schema.log_fields:
        if field.kind == "numeric":
            _require_numbers(storage, config, stored, schema, field)


def _require_numbers(
    storage: Storage, config: Config, stored: list[partitions.Partition], schema: Schema, field: Field
) -> None:
    """A column that had no role was stored as text, which no check has seen."""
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

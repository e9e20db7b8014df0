"""Applies `training.where`, which picks the rows that are learned, judged and monitored."""

from datetime import UTC, datetime

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import WHERE, Field
from clickgate.errors import InputError
from clickgate.features import stages

_NO_PRESENT = datetime(1970, 1, 1, tzinfo=UTC)
"""The time of a row that has none. Which rows are picked must not depend on when that is asked."""


def fields_to_pick_by(config: Config) -> list[Field]:
    """The log's columns that `training.where` reads."""
    return stages.inputs_of(config.where_schema, [WHERE]) if config.where_schema else []


def are_picked(config: Config, rows: pl.DataFrame) -> pl.Series:
    """Marks the rows that meet the condition. Of `fields_to_pick_by`, one that they lack is missing."""
    if config.where_schema is None:
        return pl.repeat(True, rows.height, eager=True)
    try:
        return (stages.derive(rows, config.where_schema, [WHERE], _NO_PRESENT)[WHERE.name] != 0).fill_null(
            False
        )
    except InputError as error:
        raise InputError(str(error).replace(f"derived.{WHERE.name}", "training.where")) from None

"""Files to score: read as logs are, but every row is kept."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import LABEL, TIME, WEIGHT, Schema
from clickgate.errors import InputError
from clickgate.ingest import formats
from clickgate.ingest.aggregated import aggregates, totals
from clickgate.ingest.rows import Roles, RowTyper
from clickgate.ingest.sources import deliveries
from clickgate.ingest.values import cells
from clickgate.ingest.values.chunks import LINE, REASON, Request

logger = logging.getLogger(__name__)


def read_for_scoring(
    path: str | Path, config: Config, schema: Schema, *, to_measure: bool = False
) -> Iterator[pl.DataFrame]:
    """Every row in input order, in frames that are never empty.

    They hold `schema.log_fields`, those `schema.store_fields` that the file supplies, `_weight`, and `_time`
    and `_label` if the file has them. A cell that cannot be read is missing, and a warning says so.
    `to_measure` gives an aggregated row as the several weighted rows that ingest would store, and no totals.
    """
    for delivery in deliveries.find([str(path)]):
        try:
            for rows in _read(delivery, config, schema, to_measure):
                if to_measure:
                    yield from aggregates.spread(rows, config.clicks.negative_rate)
                else:
                    yield rows.drop(aggregates.SHOWN, LABEL) if aggregates.SHOWN in rows else rows
        except InputError as error:
            raise InputError(f"Cannot read {delivery.address}: {error}.") from None


def _read(
    delivery: deliveries.Delivery, config: Config, schema: Schema, to_measure: bool
) -> Iterator[pl.DataFrame]:
    roles = replace(Roles.of_log(schema), id=None)
    names = [*roles.names, *(name for name, _ in schema.store_fields)]
    warn = cache(lambda doubt: logger.warning(f"Warning: {delivery.address}: {doubt}."))
    request = Request(config.source, names, roles.label, schema.columns.sparse, warn, schema.cell_rules == 1)
    typer, warned = None, False
    read = partial(formats.read, delivery, request)
    # Scores go line for line, so there a total keeps its place.
    for chunk in (
        totals.set_apart(read, roles.label, roles.impressions, config.source.decimal)
        if to_measure
        else read()
    ):
        if problem := _first_problem(chunk.broken):
            raise InputError(f"{problem}, so it cannot be given a score; mend or remove that line")
        rows = chunk.rows
        if rows.is_empty():
            continue
        if typer is None:
            _check_columns(rows, schema, delivery)
            supplied = tuple(field for field in schema.store_fields if field.name in rows.columns)
            label = roles.label if "" in config.source.labels else _if_filled(roles.label, rows)
            roles = replace(roles, fields=roles.fields + supplied, label=label)
            typer = RowTyper(roles, config, schema, warn)
        typed = typer(rows)
        if not warned and (problem := _first_problem(typed)):
            warned = True
            logger.warning(f"Warning: {delivery.address}, {problem}. Such cells are read as missing.")
        if WEIGHT not in typed.columns:
            typed = typed.with_columns(pl.lit(1, pl.Float32).alias(WEIGHT))
        reserved = [name for name in (TIME, LABEL, WEIGHT, aggregates.SHOWN) if name in typed.columns]
        yield typed[[*reserved, *(field.name for field in roles.fields)]]


def _if_filled(name: str | None, rows: pl.DataFrame) -> str | None:
    """A label column without a single label is no label column."""
    is_filled = name in rows.columns and rows.select(cells.text(cells.column(name)).count()).item()
    return name if is_filled else None


def _check_columns(chunk: pl.DataFrame, schema: Schema, delivery: deliveries.Delivery) -> None:
    absent = [field.name for field in schema.log_fields if field.name not in chunk.columns]
    if absent and len(absent) == len(schema.log_fields):
        raise InputError(f"it has none of the model's columns ({', '.join(absent[:10])})")
    if absent:
        logger.warning(f"Warning: {delivery.address} lacks {', '.join(absent)}; read as missing.")


def _first_problem(chunk: pl.DataFrame) -> str | None:
    bad = chunk[REASON].is_not_null().arg_true()
    return f"line {chunk[LINE][bad[0]]:,}: {chunk[REASON][bad[0]]!r}" if len(bad) else None

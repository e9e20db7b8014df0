"""Reads a file that is to be scored. It is read as a log is, except that every row is kept."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import LABEL, TIME, WEIGHT, Schema
from clickgate.errors import InputError
from clickgate.ingestion import formats
from clickgate.ingestion.aggregated import aggregates, totals
from clickgate.ingestion.files import deliveries
from clickgate.ingestion.rows import Roles, RowTyper
from clickgate.ingestion.values import cells
from clickgate.ingestion.values.chunks import LINE, REASON, Request
from clickgate.ingestion.values.labels import with_further_labels
from clickgate.objectives import objectives_of

Picks = Callable[[pl.DataFrame], pl.Series | bool]


class RowsToScore(Iterator[pl.DataFrame]):
    """A file's rows in their order, as frames that are never empty."""

    def __init__(self, frames: Iterator[pl.DataFrame], warnings: list[str]) -> None:
        self._frames = frames
        self.warnings = warnings
        """A sentence for each doubt about the file. The list is complete once the last frame is read."""

    def __next__(self) -> pl.DataFrame:
        return next(self._frames)


def read_for_scoring(
    path: str | Path,
    config: Config,
    schema: Schema,
    *,
    to_measure: bool = False,
    picks: Picks = lambda _: True,
) -> RowsToScore:
    """Read every row of a file, a folder or a glob. A cell that cannot be read is missing, with a warning.

    The frames hold `schema.log_fields`, those `schema.store_fields` that the file supplies, `_weight`, and
    the time and the label if the file has them. With `to_measure`, a report's line becomes the several
    weighted rows that ingest would store, and its totals are left out. So are the rows that `picks`
    does not mark.
    """
    warnings: list[str] = []

    def warn(address: str, doubt: str) -> None:
        if (sentence := f"{address}: {doubt}.") not in warnings:
            warnings.append(sentence)

    def frames() -> Iterator[pl.DataFrame]:
        for delivery in deliveries.find([str(path)]):
            try:
                for rows in _read(
                    delivery, config, schema, to_measure, picks, partial(warn, delivery.address)
                ):
                    if to_measure:
                        yield from aggregates.spread(rows, config.clicks.negative_rate)
                    else:
                        yield rows.drop(aggregates.SHOWN, LABEL) if aggregates.SHOWN in rows else rows
            except InputError as error:
                raise InputError(f"Cannot read {delivery.address}: {error}.") from None

    return RowsToScore(frames(), warnings)


def _read(
    delivery: deliveries.Delivery,
    config: Config,
    schema: Schema,
    to_measure: bool,
    picks: Picks,
    warn: Callable[[str], None],
) -> Iterator[pl.DataFrame]:
    roles = replace(Roles.of_log(schema), id=None)
    names = [*roles.names, *(name for name, _ in schema.store_fields)]
    request = Request(config.source, names, roles.label, schema.columns.sparse, warn, schema.cell_rules == 1)
    typer, warned = None, False
    read = partial(formats.read, delivery, request)
    # Scores are matched to the file line for line, so in a file to score a total keeps its place.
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
            _check_columns(rows, schema, warn)
            supplied = tuple(field for field in schema.store_fields if field.name in rows.columns)
            label = roles.label if "" in config.source.labels else _if_filled(roles.label, rows)
            roles = replace(roles, fields=roles.fields + supplied, label=label)
            typer = RowTyper(roles, config, schema, warn)
        typed = typer(rows)
        if not warned and (problem := _first_problem(typed)):
            warned = True
            warn(f"{problem}. Such cells are read as missing")
        if WEIGHT not in typed.columns:
            typed = typed.with_columns(pl.lit(1, pl.Float32).alias(WEIGHT))
        if to_measure and (typed := typed.filter(picks(typed))).is_empty():
            continue
        if to_measure and schema.objectives:
            typed = with_further_labels(typed.lazy(), schema, config.source).collect()
        labels = objectives_of(schema).columns
        reserved = [name for name in (TIME, *labels, WEIGHT, aggregates.SHOWN) if name in typed.columns]
        yield typed[[*reserved, *(field.name for field in roles.fields)]]


def _if_filled(name: str | None, rows: pl.DataFrame) -> str | None:
    """The name of the label's column, or None if the file lacks that column or leaves it empty."""
    is_filled = name in rows.columns and rows.select(cells.text(cells.column(name)).count()).item()
    return name if is_filled else None


def _check_columns(chunk: pl.DataFrame, schema: Schema, warn: Callable[[str], None]) -> None:
    absent = [field.name for field in schema.log_fields if field.name not in chunk.columns]
    if absent and len(absent) == len(schema.log_fields):
        raise InputError(f"it has none of the model's columns ({', '.join(absent[:10])})")
    if absent:
        warn(f"it lacks {', '.join(absent)}; read as missing")


def _first_problem(chunk: pl.DataFrame) -> str | None:
    bad = chunk[REASON].is_not_null().arg_true()
    return f"line {chunk[LINE][bad[0]]:,}: {chunk[REASON][bad[0]]!r}" if len(bad) else None

"""Reads stored partitions back as the fields that a schema asks for."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import RESERVED, Field, Schema
from clickgate.config.source import Source
from clickgate.ingestion.stored import stored_settings
from clickgate.ingestion.stored.as_served import served_features
from clickgate.ingestion.values.cells import column, conform
from clickgate.ingestion.values.labels import with_further_labels
from clickgate.ingestion.values.numbers import with_point
from clickgate.objectives import objectives_of
from clickgate.storage.partitions import LOG, Partition, scan
from clickgate.storage.stores import Storage


def _joined(partitions: Sequence[Partition]) -> list[Partition]:
    """Combine neighbours in one merged file into one partition, so that they are read in one go."""
    runs: list[Partition] = []
    for partition in partitions:
        run = runs[-1] if runs else None
        if run and run.file == partition.file and partition.first_row == (run.first_row or 0) + run.rows:
            runs[-1] = replace(run, rows=run.rows + partition.rows)
        else:
            runs.append(partition)
    return runs


def scan_as(
    storage: Storage,
    config: Config,
    partitions: Sequence[Partition],
    schema: Schema,
    fields: Sequence[Field],
    *,
    as_served: bool = False,
) -> pl.LazyFrame:
    """The reserved columns and `fields` of one or more partitions, whatever they were stored as.

    With `as_served`, served rows also bring the features that they have kept, for the feature store's join.
    """
    stored_settings.require(storage, config, partitions[0].kind)
    return pl.concat(
        [
            conformed(storage, config.source, p, schema, fields, as_served=as_served)
            for p in _joined(partitions)
        ],
        how="diagonal",
    )


def conformed(
    storage: Storage,
    source: Source,
    partition: Partition,
    schema: Schema,
    fields: Sequence[Field],
    *,
    as_served: bool = False,
) -> pl.LazyFrame:
    """As `scan_as`, without asking whether the rows were read under today's settings."""
    rows = scan(storage, partition)
    if source.decimal == ",":  # A column without a role was stored as it was written.
        texts = (n for n, kind in fields if kind == "numeric" and rows.collect_schema().get(n) == pl.String)
        rows = rows.with_columns(with_point(column(name)).alias(name) for name in texts)
    reserved = [name for name in RESERVED if name in rows.collect_schema()]
    if partition.kind == LOG and schema.objectives:
        rows = with_further_labels(rows, schema, source)
        reserved += objectives_of(schema).columns[1:]
    found = rows.collect_schema()
    kept = served_features(found, schema) if as_served else []
    return rows.select(*reserved, *conform(found, fields, schema, stored=True), *kept)

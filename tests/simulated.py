"""Simulated rows in the forms that the core passes around, made without the tools."""

from datetime import timedelta

import polars as pl

from clickgate.config.loading import override, parse_config, preset_text
from clickgate.config.schema import ID, LABEL, TIME, WEIGHT
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.ingestion.values.cells import conform
from clickgate.runtime.workers import HERE
from clickgate.training.data.dataset import Dataset


def plain_config(**changes):
    """The demo preset without entities, so that nothing needs Feast."""
    return override(parse_config(preset_text("demo")), {"entities": {}, **changes})


def as_stored(raw, schema):
    """The simulator's rows as ingest stores them, the true probability kept beside them."""
    return raw.select(
        pl.col("impression_id").alias(ID),
        pl.col("time").alias(TIME),
        pl.col("click").cast(pl.Float32).alias(LABEL),
        pl.lit(1, pl.Float32).alias(WEIGHT),
        *conform(raw.schema, schema.log_fields, schema),
        TRUE_PROBABILITY,
    )


def stored_rows(schema, rows, *, day=0, days=2, drift=False, seed=0):
    raw = Simulator(seed).impressions(START + timedelta(days=day), timedelta(days=days), rows, drift=drift)
    return as_stored(raw, schema)


def dataset(folder, schema, rows=20_000):
    train, validation = stored_rows(schema, rows), stored_rows(schema, rows // 4, day=2, days=1)
    return Dataset.write(folder, schema, [train], [validation])


class NoFeatures:
    """The feature store of a workspace without entities, which spares importing Feast."""

    def join(self, frame, schema):
        return frame

    def workers_for(self, schema):
        return HERE

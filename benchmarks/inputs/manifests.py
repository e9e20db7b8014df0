"""The manifest of a model that the pipeline did not train."""

from datetime import datetime

from clickgate.config.schema import Schema
from clickgate.storage.manifest import Lineage, Manifest


def untrained(family: str, schema: Schema, time: datetime, rows: tuple[int, int] = (0, 0)) -> Manifest:
    """`rows` are those of training and of validation."""
    lineage = Lineage(
        code_version="0",
        seed=0,
        settings={},
        partitions=(),
        train_rows=rows[0],
        validation_rows=rows[1],
        first_time=time,
    )
    return Manifest(family=family, log_schema=schema, seen_through=time, lineage=lineage)

"""The stored log as the gate reads it. Nothing else reads the holdout."""

from collections.abc import Sequence
from datetime import datetime

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import TIME, Field, Schema
from clickgate.config.values import MICROSECOND
from clickgate.errors import InputError
from clickgate.evaluation import first_seen
from clickgate.evaluation.evidence import Holdout
from clickgate.features.store import FeatureStore
from clickgate.features.tables.pieces import Span
from clickgate.storage import partitions
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage
from clickgate.training.data.shards import joined_shards
from clickgate.training.data.split import rows_between, rows_by_time
from clickgate.training.data.stored_columns import is_empty, never_stored


class StoredLog:
    """The partitions that were stored when this was made, with the feature store that joins their rows."""

    def __init__(self, storage: Storage, config: Config, features: FeatureStore) -> None:
        self.storage, self.config, self.features = storage, config, features
        self.partitions = partitions.stored(storage.ledger, partitions.LOG)
        if not self.partitions:
            raise InputError("No logs are stored, so there are no rows to judge a version on.")
        self._joined: dict[tuple[str, Span], pl.DataFrame] = {}

    def newest_span(self, after: datetime, most_rows: int) -> Span:
        """The span of the newest rows after a time, up to `most_rows`. It is empty if there are none."""
        later = [partition for partition in self.partitions if partition.last_time > after]
        if not later:
            return Span(after + MICROSECOND, after)
        newer_rows = pl.col("rows").cum_sum(reverse=True) - pl.col("rows")
        stamps = rows_by_time(self.storage, later).filter(pl.col(TIME) > after, newer_rows < most_rows)
        return Span(stamps[TIME][0], stamps[TIME][-1])

    def rows(self, schema: Schema, span: Span) -> pl.DataFrame:
        """The rows of a span with the log's own columns, in time order."""
        return rows_between(self.storage, self.config, self.partitions, schema, *span, as_served=False)

    def joined(self, schema: Schema, span: Span) -> pl.DataFrame:
        """The rows of a span with all the fields of `schema`. Models with one schema share one join."""
        if (key := (schema.model_dump_json(), span)) not in self._joined:
            shards = joined_shards(
                self.storage, self.config, self.features, self.partitions, schema, span, lambda rows: rows
            )
            frames = list(shards) or [self.features.join(self.rows(schema, span), schema)]
            self._joined[key] = pl.concat(frames, how="diagonal")
        return self._joined[key]

    def holdout(self, schema: Schema, span: Span) -> Holdout:
        """The joined rows of a span, with which of their keys are new and which fields never had a value."""
        rows, read = self.joined(schema, span), schema.sources(dict(schema.fields))

        def never_filled(stored: Sequence[Partition], fields: Sequence[Field]) -> list[str]:
            empty = [field for field in fields if is_empty(rows[field.name])]
            return never_stored(self.storage, self.config, stored, schema, empty)

        unfilled = never_filled(self.partitions, [field for field in schema.log_fields if field.name in read])
        undelivered: list[str] = []
        for name, entity in schema.entities.items():
            table = partitions.stored(self.storage.ledger, partitions.side_table(name))
            unfilled += never_filled(table, entity.fields)
            undelivered += () if table else (field.name for field in entity.fields)
        new_users, new_items = (
            first_seen.are_new(self.storage, self.config, schema, rows[key], span.first) if key else None
            for key in (schema.columns.user, schema.columns.item)
        )
        return Holdout(
            rows=rows,
            schema=schema,
            new_users=new_users,
            new_items=new_items,
            never_stored=tuple(unfilled),
            undelivered=tuple(undelivered),
        )

"""Brings a side table's feature rows up to date. For one key and time, the later delivery wins.

A whole export also gives each key that it leaves out a row without values.
"""

import itertools
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import TIME, Field, Schema
from clickgate.features.stages import key_of
from clickgate.features.tables import pieces
from clickgate.features.tables.contents import TableContents, rows_folder
from clickgate.features.tables.pieces import BEGINNING, END, Pieces, Span
from clickgate.features.views import STAMP, View
from clickgate.ingestion.stored.fields import scan_as
from clickgate.ingestion.values.cells import column
from clickgate.storage import batches, partitions
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage

_GAP = timedelta(days=30)
"""Rows whose stamps lie further apart are written separately, to spare rewriting what lies between."""


class SideTable:
    def __init__(self, storage: Storage, config: Config, schema: Schema, view: View) -> None:
        self._storage, self._config, self._files = storage, config, storage.files
        self._schema, self._view = schema, view

    def updated(
        self, before: TableContents, new: Sequence[Partition], removed: Sequence[Partition]
    ) -> TableContents:
        # A row that was left out as a repeat may be none once the rows before it have changed.
        if removed or any(partition.first_time < before.thinned_through for partition in new):
            before = TableContents()
            new = partitions.stored(self._storage.ledger, partitions.side_table(self._view.entity))
        rows, thinned_through = before.rows, before.thinned_through
        earliest_to_come = [*itertools.accumulate((p.first_time for p in reversed(new)), min, initial=END)]
        for partition in new:
            delivered = self._read(partition)
            # A snapshot that comes in time order, such as a daily export, mostly repeats the last one.
            if max(rows[-1].last if rows else BEGINNING, partition.last_time) <= earliest_to_come.pop():
                changes = self._without_repeats(rows, delivered)
                if changes.height < delivered.height:
                    delivered, thinned_through = changes, max(thinned_through, partition.last_time)
            rows = self._with(rows, delivered)
            if export := self._whole_export_ending_in(partition):
                stamp = self._stamp_of(export)
                rows = self._with(rows, self._left_out(rows, export, stamp))
                thinned_through = max(thinned_through, stamp)
        return TableContents(rows=rows, thinned_through=thinned_through)

    def _whole_export_ending_in(self, partition: Partition) -> list[Partition]:
        """Return the partitions of the whole export that this partition completes, if there is one."""
        batch = batches.get(self._storage.ledger, str(partition.batch))
        if batch is None or batch.export is None or not batch.export.whole:
            return []
        parts = batches.of_export(self._storage.ledger, batch)
        found = [p for part in parts for p in partitions.of_batch(self._storage.ledger, part.id)]
        is_last = all(other.number <= partition.number for other in found)
        return found if is_last and len(parts) >= batch.export.parts else []

    def _stamp_of(self, export: list[Partition]) -> datetime:
        """Return when the keys that the export lacks ended: at its one date, or else when it came."""
        first, last = min(p.first_time for p in export), max(p.last_time for p in export)
        return last if first == last else max(last, export[0].created)

    def _left_out(self, rows: Pieces, export: list[Partition], stamp: datetime) -> pl.DataFrame:
        """Return a row without values for each key that has values at `stamp` and is not in the export."""
        key, values = self._view.join_key, self._view.stored_names
        present = pl.concat(self._read(partition) for partition in export)
        standing = pl.concat([present.clear(), *pieces.newest_rows(self._files, rows, Span(last=stamp), key)])
        gone = standing.join(present, on=key, how="anti").filter(
            pl.any_horizontal(pl.col(values).is_not_null())
        )
        ended = gone.select(key, pl.repeat(stamp, pl.len(), dtype=present.schema[STAMP]).alias(STAMP))
        return pl.concat([present.clear(), ended], how="diagonal")

    def _read(self, partition: Partition) -> pl.DataFrame:
        view = self._view
        fields = [*(Field(key, "categorical") for key in view.keys), *view.fields]
        values = (column(f.name).alias(name) for f, name in zip(view.fields, view.stored_names, strict=True))
        return (
            scan_as(self._storage, self._config, [partition], self._schema, fields)
            .select(key_of(view).alias(view.join_key), pl.col(TIME).alias(STAMP), *values)
            .drop_nulls(view.join_key)
            .unique([view.join_key, STAMP], keep="last")
            .collect()
        )

    def _without_repeats(self, rows: Pieces, delivered: pl.DataFrame) -> pl.DataFrame:
        """Drop the delivered rows that give their key the values that it has already."""
        key = self._view.join_key
        standing = pieces.newest_rows(self._files, rows, Span(), key, delivered.select(key))
        return _without(delivered, (frame.lazy().drop(STAMP) for frame in standing))

    def _with(self, rows: Pieces, delivered: pl.DataFrame) -> Pieces:
        for whole in pieces.spans_of(delivered[STAMP], _GAP):
            new = _without(delivered.filter(whole.holds_row), pieces.each(self._files, rows, whole))
            for span in pieces.spans_of(new[STAMP], _GAP):
                both = pl.concat([*pieces.each(self._files, rows, span), new.lazy().filter(span.holds_row)])
                kept = both.unique([self._view.join_key, STAMP], keep="last").collect()
                rows = pieces.splice(self._files, rows_folder(self._view), rows, span, kept)
        return rows


def _without(rows: pl.DataFrame, known: Iterable[pl.LazyFrame]) -> pl.DataFrame:
    for frame in known:
        rows = rows.join(frame.collect(), on=frame.collect_schema().names(), how="anti", nulls_equal=True)
    return rows

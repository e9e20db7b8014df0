"""Writes and corrects the rows of the log that are derived from impressions."""

import uuid

import polars as pl

from clickgate.config.schema import ID, RESERVED, SCORE, TIME, WEIGHT
from clickgate.ingestion.intake import writer
from clickgate.ingestion.stored import corrections
from clickgate.ingestion.stored.two_streams import LOGGED, derived_from, name_of
from clickgate.labels.positions import POSITION, moved, placed
from clickgate.labels.scope import Scope
from clickgate.labels.served.traffic import PRESUMED, ROUTE
from clickgate.storage import batches, partitions
from clickgate.storage.ledger import Transaction
from clickgate.storage.partitions import LOG, Partition

_STORED = "stored"


def held_elsewhere(scope: Scope, impressions: Partition, ids: pl.Series) -> pl.Series:
    """Which of these ids the log has from a labelled file, or from impressions of the other origin."""
    ledger, reach = scope.storage.ledger, scope.reach
    if scope.config.columns.time is None:
        near = partitions.of_log_not_made_from(ledger, scope.kind, written_since=impressions.created - reach)
    else:
        span = impressions.first_time - reach, impressions.last_time + reach
        near = partitions.of_log_not_made_from(ledger, scope.kind, span=span)
    found = ids.clear()
    for other in near:
        theirs = partitions.scan(scope.storage, other).select(ID)
        found.append(theirs.join(ids.to_frame().lazy(), on=ID, how="semi").collect().to_series())
    return ids.is_in(found.implode())


class Revision:
    """How the log has to change. The new partitions are on disk, and count once it is committed."""

    def __init__(self, scope: Scope) -> None:
        self._storage, self._config = scope.storage, scope.config
        self._scope, self._label = scope, scope.event.label
        self._next_tick = None if scope.config.columns.time else writer.next_tick(scope.storage.ledger)
        self._added: list[Partition] = []
        self._replaced: dict[Partition, Partition | None] = {}
        self.new_rows = self.corrected = self.withdrawn = 0
        """`corrected` counts the rows whose label was wrong, and `withdrawn` those that wait again."""

    def label(self, impressions: Partition, labels: pl.DataFrame) -> None:
        """Have the log hold these ids with their labels, and not those whose label is null."""
        label, missing = self._label, labels.drop_nulls(self._label)
        for committed in derived_from(self._storage, impressions):
            if partition := self._replaced.get(committed, committed):
                scan = partitions.scan(self._storage, partition)
                stored = scan.select(ID, stored=label).collect()
                own, missing = labels.join(stored, on=ID), missing.join(stored, on=ID, how="anti")
                has_moved = pl.col(ID).is_in(moved(scan, own, self._config.log_schema).implode())
                if (wrong := own.filter(pl.col(label).ne_missing(pl.col(_STORED)) | has_moved)).height:
                    prefix = f"{name_of(impressions)}-" if own.height == stored.height else ""
                    self._replaced[committed] = self._corrected(impressions, partition, wrong, prefix)
        if missing.height:
            rows = self._rows(impressions, missing)
            if self._next_tick:
                rows = writer.stamped(rows, LOG, self._next_tick)
                self._next_tick += rows.height * writer.CLOCK_STEP
            self._added.append(self._write(impressions, rows, _new_name(f"{name_of(impressions)}-")))
            self.new_rows += rows.height

    def commit(self, connection: Transaction) -> None:
        partitions.remove(connection, list(self._replaced))
        partitions.commit(connection, [*filter(None, self._replaced.values()), *self._added])

    def _corrected(
        self, impressions: Partition, partition: Partition, wrong: pl.DataFrame, prefix: str
    ) -> Partition | None:
        label = self._label
        flipped, withdrawn = wrong.drop_nulls(label), wrong.filter(pl.col(label).is_null())
        self.corrected += int((flipped[label] != flipped[_STORED]).sum())
        self.withdrawn += withdrawn.height
        rows = partitions.scan(self._storage, partition).collect()
        rows = rows.update(self._rows(impressions, flipped.drop(_STORED))[ID, label, WEIGHT], on=ID)
        rows = placed(
            rows.join(flipped[ID, POSITION], ID, "left", maintain_order="left"), self._config.log_schema
        )
        rows = rows.filter(~pl.col(ID).is_in(withdrawn[ID].implode()))
        # Only late clicks can be a small correction. A label is lost when somebody takes wrong clicks out.
        only_gains = wrong[label].eq_missing(1).all()
        small = only_gains and corrections.name_after(partition, wrong.height, int(rows[label].sum()))
        return self._write(impressions, rows, small or _new_name(prefix)) if rows.height else None

    def _rows(self, impressions: Partition, labels: pl.DataFrame) -> pl.DataFrame:
        label = self._label
        rows = (
            partitions.scan(self._storage, impressions).collect().join(labels, on=ID, maintain_order="left")
        )
        if self._scope.is_served:  # It is never down-sampled.
            rows, kept = placed(rows.drop(SCORE, LOGGED, ROUTE, PRESUMED), self._config.log_schema), 1.0
        else:
            batch = batches.get(self._storage.ledger, str(impressions.batch))
            then = batch and batch.settings.get("clicks.negative_rate")
            rows, kept = rows.drop(POSITION), then or self._config.clicks.negative_rate
        weight = pl.col(WEIGHT) if WEIGHT in rows.columns else pl.lit(1.0)
        rows = rows.with_columns(
            pl.when(pl.col(label) == 0).then(weight / kept).otherwise(weight).cast(pl.Float32).alias(WEIGHT)
        )
        return rows[[ID, TIME, label, WEIGHT, *(name for name in rows.columns if name not in RESERVED)]]

    def _write(self, impressions: Partition, rows: pl.DataFrame, name: str) -> Partition:
        return partitions.write(self._storage, LOG, rows, name=name, batch=impressions.batch)


def _new_name(prefix: str) -> str:
    """A name that was never used before, because readers take a path to stand for its content."""
    return f"{prefix}{uuid.uuid4().hex[:12]}"

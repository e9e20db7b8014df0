"""Picks the rows of a source that are fit to be stored, and tallies the others with their reasons."""

import csv
from collections.abc import Iterator

import polars as pl
import pyarrow as pa

from clickgate.config import Config
from clickgate.config.schema import ID, LABEL, TIME
from clickgate.errors import InputError
from clickgate.ingestion.checks.conflicts import conflicts
from clickgate.ingestion.checks.plausible_times import TimeScreen
from clickgate.ingestion.checks.tally import Tally
from clickgate.ingestion.erasure import erasures
from clickgate.ingestion.rows import Roles, RowTyper, read_cells
from clickgate.ingestion.stored import two_streams
from clickgate.ingestion.values import cells, labels
from clickgate.ingestion.values.chunks import LINE, MARKS, REASON, Chunk, Reader, own_columns
from clickgate.storage import partitions
from clickgate.storage.batches import Batch
from clickgate.storage.partitions import CLICKED
from clickgate.storage.stores import Storage

_READER_FAULTS = (
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    pa.ArrowException,
    ValueError,
    csv.Error,
)


class GoodRows:
    """Yields a source's good rows, once. A source that cannot be read to its end raises `InputError`."""

    def __init__(
        self, storage: Storage, config: Config, read: Reader, batch: Batch, *, screen_times: bool = True
    ) -> None:
        self._config, self._read, self._batch = config, read, batch
        self._is_joined = two_streams.has_two_streams(storage.ledger, config.clicks)
        self._erased = erasures.erased(storage.ledger)
        self.times = TimeScreen(storage, config, batch.kind) if screen_times else None
        self.tally = Tally(Roles.of_kind(config, batch.kind))
        if not self.tally.roles.required and batch.kind != partitions.IMPRESSIONS:
            what = "objective" if partitions.has_ids(batch.kind) else "entity"
            raise InputError(f"clickgate.yaml no longer declares the {what} of batch {batch.id}.")

    def __iter__(self) -> Iterator[pl.DataFrame]:
        try:
            yield from self._good()
        except _READER_FAULTS as fault:
            # A file that trips a library must not stop the files after it.
            raise InputError(f"{type(fault).__name__}: {str(fault).partition(chr(10))[0]}") from fault

    def _good(self) -> Iterator[pl.DataFrame]:
        is_good, conflicting = pl.col(REASON).is_null(), None
        if self.tally.roles.keys:
            conflicting = conflicts((typed.filter(is_good) for _, typed in self._typed()), self.tally.roles)
        for chunk, rows in self._typed():
            reasons = [pl.col(REASON)]
            if self.times is not None and TIME in rows.columns:
                times = rows.select(pl.when(is_good).then(TIME)).to_series()
                reasons.append(pl.lit(self.times.reasons(times)))
            if conflicting is not None and conflicting.height:
                reasons.append(
                    pl.col(LINE).replace_strict(conflicting[LINE], conflicting["why"], default=None)
                )
            typed = rows.with_columns(pl.coalesce(reasons))
            # The lines that a grown file had before are in earlier batches: stored, bad or removed.
            is_new = pl.col(LINE) > self._batch.after_line
            if self._batch.after_line:
                chunk = Chunk(chunk.rows, chunk.broken.filter(is_new), chunk.totals.filter(is_new))
                typed = typed.filter(is_good | is_new)
            self.tally.add(chunk, typed)
            good = self._as_stored(typed.filter(is_good & is_new))
            kept = self._erased.without(good)
            self.tally.erased += good.height - kept.height
            yield kept

    def _typed(self) -> Iterator[tuple[Chunk, pl.DataFrame]]:
        config, tally, typer = self._config, self.tally, None
        for chunk in read_cells(self._read, config, self._batch.kind, tally.doubts.add):
            if typer is None:
                tally.roles = Roles.of_kind(config, self._batch.kind, own_columns(chunk.rows))
                typer = RowTyper(tally.roles, config, config.log_schema, tally.doubts.add)
            if self._batch.kind == partitions.IMPRESSIONS:
                two_streams.require_no_labels(chunk.rows, config)
            elif self._batch.kind == partitions.FEEDBACK and self._is_joined:
                two_streams.require_click_times(chunk.rows, tally.roles)
            # In JSON Lines a later row may yet bring a column, so the schema is checked only at the end.
            absent = [name for name in tally.roles.required if name not in chunk.rows.columns]
            rows = chunk.rows.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
            yield chunk, typer(rows)

    def _as_stored(self, rows: pl.DataFrame) -> pl.DataFrame:
        batch = self._batch
        if batch.kind == partitions.FEEDBACK:
            clicked = pl.col(LABEL) == 1 if LABEL in rows.columns else pl.lit(True)
            time = pl.col(TIME) if TIME in rows.columns else pl.lit(True).alias(two_streams.UNTIMED)
            rows = rows.select(ID, clicked.alias(CLICKED), time)
        elif partitions.follows_impressions(batch.kind):
            rows = self._as_events(rows)
        elif batch.kind == partitions.LOG and ID not in rows.columns:
            rows = rows.with_columns(pl.format(f"{batch.origin or batch.id}-{{}}", LINE).alias(ID))
        return rows.drop(MARKS, strict=False)

    def _as_events(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Each line is an event, unless the file has the objective's column and that says otherwise."""
        (objective,), value = self.tally.roles.objectives, pl.lit(1, pl.Float32)
        if name := labels.column_of(objective, rows.columns):
            value = labels.further_label(objective, cells.column(name), self._config.source).fill_null(0)
        elif not objective.task.predicts_clicks:
            raise InputError(f"it lacks the column {objective.name!r}, with each event's number")
        return rows.select(ID, TIME, value.alias(partitions.VALUE))

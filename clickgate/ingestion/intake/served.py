"""Stores a window of served impressions as a batch. Its rows are typed already.

Rows without a label are stored for the join, which derives the batch's rows of the log from them.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, TIME
from clickgate.errors import InputError
from clickgate.ingestion.checks import quarantine
from clickgate.ingestion.checks.plausible_times import TimeScreen
from clickgate.ingestion.duplicates.seen_ids import SeenIds
from clickgate.ingestion.erasure import erasures
from clickgate.ingestion.intake.writer import PartitionWriter
from clickgate.ingestion.stored import stored_settings
from clickgate.ingestion.stored.two_streams import LOGGED, SERVED
from clickgate.objectives import objectives_of
from clickgate.storage import batches, partitions
from clickgate.storage.batches import Batch
from clickgate.storage.files import Files
from clickgate.storage.stores import Storage


def store(storage: Storage, config: Config, frames: Iterable[pl.DataFrame], batch_id: str) -> Batch:
    """Store the rows whose ids are new, and return what became of all. The caller holds the `ingest` lock."""
    stored_settings.require(storage, config, partitions.LOG)
    settings = stored_settings.today(config, partitions.LOG)
    batch = batches.get(storage.ledger, batch_id) or Batch(
        id=batch_id, kind=partitions.LOG, source=batches.SERVED, status="stored", created=storage.now()
    )
    frames = iter(frames)
    first = next(frames)
    kind = partitions.LOG if objectives_of(config.log_schema).main.column in first.columns else SERVED
    own = batch.model_copy(update={"kind": kind})
    seen, writer, logged = SeenIds(storage, config, own), PartitionWriter(storage, config.columns, own), []
    screen, good, held = TimeScreen(storage, config, partitions.LOG), 0, []
    erased, dropped = erasures.erased(storage.ledger), 0
    # A ledger that was restored may close a window again which has been removed since.
    for frame in chain([first], frames) if batch.status != "removed" else ():
        dropped += frame.height - (frame := erased.without(frame)).height
        logged += frame[LOGGED].top_k(1).to_list() if kind == SERVED else []
        if config.columns.time is None:
            is_ready = kind == SERVED or TIME not in frame.columns
            rows = frame if is_ready else frame.sort(TIME, maintain_order=True).drop(TIME)
        else:
            reasons = screen.reasons(frame[TIME])
            rows = frame.filter(reasons.is_null())
            if rows.height < frame.height:
                held.append((frame.filter(reasons.is_not_null()), reasons.drop_nulls()))
        good += rows.height
        writer.add(seen.new_rows(rows))
    # The join and `clean` go by when the service logged them, which may be long before they are stored.
    written = [replace(p, created=max(logged, default=p.created)) for p in writer.finish()]
    new, bad = sum(partition.rows for partition in written), _keep(storage.files, batch, held)
    total = new + sum(p.rows for p in partitions.of_batch(storage.ledger, batch.id) if p.kind == kind)
    facts = {"duplicates": max(good - total, 0), "quarantined": bad, "erased": dropped, "settings": settings}
    overlaps = tuple(dict.fromkeys([*(batch.overlaps or ()), *seen.overlaps]))
    batch = batch.model_copy(update=facts | {"rows": max(total, batch.rows), "overlaps": overlaps})
    with storage.ledger.transaction() as connection:
        partitions.commit(connection, written)
        batches.record(connection, batch)
        stored_settings.keep(connection, partitions.LOG, settings)
    return batch.model_copy(update={"rows": new})


def replay(storage: Storage, config: Config, batch: Batch) -> Batch:
    if not batch.quarantined:
        raise InputError(f"Batch {batch.id} cannot be replayed: none of it was quarantined.")
    kept = quarantine.original(storage.files, batch)
    return store(storage, config, [pl.read_parquet(kept.path, glob=False)], batch.id)


def _keep(files: Files, batch: Batch, held: list[tuple[pl.DataFrame, pl.Series]]) -> int:
    """Quarantine these rows with their reasons, and return how many they are."""
    if not held:
        if batch.quarantined:
            quarantine.keep_bad_rows(files, batch.id, quarantine.NO_BAD_ROWS)
        return 0
    rows, reasons = pl.concat([r for r, _ in held], how="diagonal"), pl.concat([why for _, why in held])
    files.write_frame(f"{batch.folder}/original", rows)
    files.forget_copy(batch.folder)
    listed = rows.select(line=pl.int_range(1, pl.len() + 1), reason=reasons, text=ID)
    quarantine.keep_bad_rows(files, batch.id, listed)
    return rows.height

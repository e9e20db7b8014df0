"""Stores a window of served impressions as a batch. Its rows are typed already.

Rows without a label are stored for the join, which derives the batch's rows of the log from them.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain

import polars as pl
import sqlalchemy as sa

from clickgate.config.schema import ID, LABEL, TIME
from clickgate.errors import InputError
from clickgate.logs import batches, erasures, partitions, quarantine, stored_settings
from clickgate.logs.batches import Batch
from clickgate.logs.intake.duplicates import SeenIds
from clickgate.logs.intake.plausible_times import TimeScreen
from clickgate.logs.intake.writer import PartitionWriter
from clickgate.logs.two_streams import LOGGED, SERVED
from clickgate.storage.workspace import Workspace


def store(
    workspace: Workspace,
    frames: Iterable[pl.DataFrame],
    batch_id: str,
    also: Callable[[sa.Connection], None] | None = None,
) -> Batch:
    """What became of these rows. `also` joins their transaction. The caller holds the `ingest` lock."""
    stored_settings.require(workspace, partitions.LOG)
    settings = stored_settings.today(workspace.config, partitions.LOG)
    batch = batches.get(workspace, batch_id) or Batch(
        id=batch_id, kind=partitions.LOG, source=batches.SERVED, status="stored", created=workspace.now()
    )
    frames = iter(frames)
    first = next(frames)
    kind = partitions.LOG if LABEL in first.columns else SERVED
    own = batch.model_copy(update={"kind": kind})
    seen, writer, logged = SeenIds(workspace, own), PartitionWriter(workspace, own), []
    screen, good, held = TimeScreen(workspace, partitions.LOG), 0, []
    erased, dropped = erasures.erased(workspace), 0
    # A ledger that was restored may close a window again which has been removed since.
    for frame in chain([first], frames) if batch.status != "removed" else ():
        dropped += frame.height - (frame := erased.without(frame)).height
        logged += frame[LOGGED].top_k(1).to_list() if kind == SERVED else []
        if workspace.config.columns.time is None:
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
    new, bad = sum(partition.rows for partition in written), _keep(workspace, batch, held)
    total = new + sum(p.rows for p in partitions.of_batch(workspace, batch.id) if p.kind == kind)
    facts = {"duplicates": max(good - total, 0), "quarantined": bad, "erased": dropped, "settings": settings}
    overlaps = tuple(dict.fromkeys([*(batch.overlaps or ()), *seen.overlaps]))
    batch = batch.model_copy(update=facts | {"rows": max(total, batch.rows), "overlaps": overlaps})
    with workspace.ledger.transaction() as connection:
        partitions.commit(connection, written)
        batches.record(connection, batch)
        stored_settings.keep(connection, partitions.LOG, settings)
        if also is not None:
            also(connection)
    return batch.model_copy(update={"rows": new})


def replay(workspace: Workspace, batch: Batch) -> Batch:
    if not batch.quarantined:
        raise InputError(f"Batch {batch.id} cannot be replayed: none of it was quarantined.")
    kept = quarantine.original(workspace, batch)
    return store(workspace, [pl.read_parquet(kept.path, glob=False)], batch.id)


def _keep(workspace: Workspace, batch: Batch, held: list[tuple[pl.DataFrame, pl.Series]]) -> int:
    """Quarantine rows with their reasons, and say how many."""
    if not held:
        if batch.quarantined:
            quarantine.keep_bad_rows(workspace, batch.id, quarantine.NO_BAD_ROWS)
        return 0
    rows, reasons = pl.concat([r for r, _ in held], how="diagonal"), pl.concat([why for _, why in held])
    workspace.files.write_frame(f"{batch.folder}/original", rows)
    workspace.files.forget_copy(batch.folder)
    listed = rows.select(line=pl.int_range(1, pl.len() + 1), reason=reasons, text=ID)
    quarantine.keep_bad_rows(workspace, batch.id, listed)
    return rows.height

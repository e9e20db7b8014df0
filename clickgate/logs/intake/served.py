"""Stores a window of served impressions as a batch of the log. Its rows are typed already."""

from collections.abc import Callable, Iterable

import polars as pl
import sqlalchemy as sa

from clickgate.config.schema import ID, TIME
from clickgate.errors import InputError
from clickgate.logs import batches, partitions, quarantine, stored_settings
from clickgate.logs.batches import Batch
from clickgate.logs.intake.duplicates import SeenIds
from clickgate.logs.intake.plausible_times import TimeScreen
from clickgate.logs.intake.writer import PartitionWriter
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
    seen, writer = SeenIds(workspace, batch), PartitionWriter(workspace, batch)
    screen, good, held = TimeScreen(workspace, partitions.LOG), 0, []
    # A ledger that was restored may close a window again which has been removed since.
    for frame in frames if batch.status != "removed" else ():
        if workspace.config.columns.time is None:
            rows = frame.sort(TIME, maintain_order=True).drop(TIME) if TIME in frame.columns else frame
        else:
            reasons = screen.reasons(frame[TIME])
            rows = frame.filter(reasons.is_null())
            if rows.height < frame.height:
                held.append((frame.filter(reasons.is_not_null()), reasons.drop_nulls()))
        good += rows.height
        writer.add(seen.new_rows(rows))
    written = writer.finish()
    new, bad = sum(partition.rows for partition in written), _keep(workspace, batch, held)
    facts = {"duplicates": good - new, "quarantined": bad, "settings": settings}
    overlaps = tuple(dict.fromkeys([*(batch.overlaps or ()), *seen.overlaps]))
    batch = batch.model_copy(update=facts | {"rows": batch.rows + new, "overlaps": overlaps})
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

"""Stores logs, side tables and clicks: from named files, from the source folder, or from memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl
import sqlalchemy as sa

from clickgate.config import Config
from clickgate.config.schema import TIME
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.logs import deliveries, intake, partitions, quarantine
from clickgate.logs.batches import Batch
from clickgate.logs.deliveries import Delivery
from clickgate.logs.duplicates import SeenIds
from clickgate.logs.writer import PartitionWriter
from clickgate.runtime.progress import say
from clickgate.runtime.terminal import printable
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace, with_environment
from clickgate.tasks import task_of

CLICKS_FOLDER = "clicks"


@dataclass(frozen=True)
class IngestResult:
    batches: tuple[Batch, ...] = ()
    """What became of each file in this call."""
    unfinished: tuple[str, ...] = ()
    """For each file that was left alone because it is still being written, a sentence that says so."""

    @property
    def rows(self) -> int:
        return sum(batch.rows for batch in self.batches)

    @property
    def duplicates(self) -> int:
        return sum(batch.duplicates for batch in self.batches)

    @property
    def quarantined(self) -> int:
        return sum(batch.quarantined for batch in self.batches)

    @property
    def refused(self) -> bool:
        return any(batch.status == "quarantined" for batch in self.batches)


class _Pulled(Frozen):
    stamp: str


def ingest(
    workspace: Workspace, sources: Sequence[str], *, entity: str | None = None, clicks: bool = False
) -> IngestResult:
    """Each file is a batch of its own. Without `sources`, the files of `source.folder` that are new."""
    if not sources and (entity or clicks):
        raise InputError("Name the file to store: --entity and --clicks do not apply to the source folder.")
    kind = _kind(workspace.config, entity, clicks)
    named = [(delivery, kind) for delivery in deliveries.find(sources)]
    taken, unfinished = [], []
    with workspace.ledger.lock("ingest"):
        for delivery, kind in named or _new_files(workspace):
            say(f"Ingesting {printable(delivery.address)}")
            stamp = delivery.stamp()
            try:
                taken.append(_told(workspace, intake.store_or_quarantine(workspace, delivery, kind)))
            except intake.UnfinishedError as error:
                unfinished.append(f"{delivery.address} {error}")
                say(printable(unfinished[-1]))
                continue
            if not named:
                with workspace.ledger.transaction() as connection:
                    put_record(connection, f"pulled/{delivery.address}", _Pulled(stamp=stamp))
    return IngestResult(tuple(taken), tuple(unfinished))


def replay(workspace: Workspace, batch_id: str) -> IngestResult:
    """Read a batch's kept original again, under today's configuration. Stored rows are not stored twice."""
    with workspace.ledger.lock("ingest"):
        batch = quarantine.find(workspace, batch_id)
        replayed = intake.replay(workspace, quarantine.original(workspace, batch), batch)
    return IngestResult((_told(workspace, replayed),))


def store_rows(
    workspace: Workspace,
    frame: pl.DataFrame,
    batch_id: str,
    also: Callable[[sa.Connection], None] | None = None,
) -> int:
    """Store typed log rows whose ids are new, and say how many. `also` joins their transaction."""
    config = workspace.config
    with workspace.ledger.lock("ingest"):
        if config.columns.time is None and TIME in frame.columns:
            frame = frame.sort(TIME, maintain_order=True).drop(TIME)
        seen = SeenIds(
            workspace, partitions.stored(workspace, partitions.LOG), config.source.duplicate_window
        )
        writer = PartitionWriter(workspace, partitions.LOG, batch_id)
        writer.add(seen.new_rows(frame))
        written = writer.finish()
        with workspace.ledger.transaction() as connection:
            partitions.commit(connection, written)
            if also is not None:
                also(connection)
    return sum(partition.rows for partition in written)


def source_folder(workspace: Workspace) -> str:
    folder = with_environment(workspace.config.source.folder, "source.folder")
    return folder if "://" in folder else str(workspace.root / folder)


def _told(workspace: Workspace, batch: Batch) -> Batch:
    """Say whatever about the batch needs a person's attention."""
    lines = [f'Warning: {batch.source}: the check "{c.name}" failed: {c.found}.' for c in batch.warnings]
    if batch.reason:
        lines.append(f"Quarantined {batch.source} as batch {batch.id}. {batch.reason}")
    elif batch.quarantined:
        lines.append(
            f"{batch.source} has {batch.quarantined:,} bad rows: see `clickgate quarantine {batch.id}`."
        )
    if batch.report and (batch.reason or batch.warnings):
        lines.append(f"Report: {workspace.files.local(batch.report)}")
    for line in lines:
        say(printable(line))
    return batch


def _kind(config: Config, entity: str | None, clicks: bool) -> str:
    if entity is not None and clicks:
        raise InputError("A file is a side table or clicks, not both: give --entity or --clicks.")
    if clicks and not task_of(config.log_schema).predicts_clicks:
        raise InputError("Clicks are labels of 0 and 1, and this workspace has `task: regression`.")
    if entity is None:
        return partitions.FEEDBACK if clicks else partitions.LOG
    if entity not in config.entities:
        known = ", ".join(config.entities) or "none"
        raise InputError(f"There is no entity {entity!r}; clickgate.yaml declares {known} under `entities`.")
    if not config.entities[entity].fields:
        raise InputError(
            f"entities.{entity} lists no side-table columns under numeric, categorical or multi."
        )
    return partitions.side_table(entity)


def _new_files(workspace: Workspace) -> Iterator[tuple[Delivery, str]]:
    """A sub-folder named after an entity holds its side table, and `clicks` holds clicks."""
    config = workspace.config
    for inside, delivery in deliveries.in_folder(source_folder(workspace)):
        pulled = workspace.ledger.record(f"pulled/{delivery.address}", _Pulled)
        if pulled is None or pulled.stamp != delivery.stamp():
            top = inside.split("/")[0] if "/" in inside else None
            entity = top if top in config.entities and config.entities[top].fields else None
            yield delivery, _kind(config, entity, clicks=entity is None and top == CLICKS_FOLDER)

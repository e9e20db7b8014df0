"""Stores logs, side tables and clicks: from named files, from the source folder, or from memory."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from clickgate.config import Config
from clickgate.config.loading import override
from clickgate.errors import InputError
from clickgate.ingest.checks import quarantine
from clickgate.ingest.intake import incoming, one_file, parts, served, table_exports, withdrawing
from clickgate.ingest.intake.ahead import read_ahead
from clickgate.ingest.sources.deliveries import Delivery
from clickgate.ingest.sources.delta import DeltaTable
from clickgate.ingest.stored import stored_settings
from clickgate.objectives import task_of
from clickgate.runtime.terminal import printable
from clickgate.runtime.workers import HERE, Workers
from clickgate.storage import batches, partitions
from clickgate.storage.batches import Batch, Removal
from clickgate.storage.files import Files
from clickgate.storage.ledger import Transaction
from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)

CLICKS_FOLDER = "clicks"
_TWO_STREAMS = {"clicks": {"separate": True}}


@dataclass(frozen=True)
class IngestResult:
    batches: tuple[Batch, ...] = ()
    """What became of each file in this call."""
    unfinished: tuple[str, ...] = ()
    """A sentence for each file that was left alone, because it is being written or cannot be opened."""
    removed: tuple[str, ...] = ()
    """The batches whose files have left a Delta table."""

    @property
    def rows(self) -> int:
        return sum(batch.rows for batch in self.batches)

    @property
    def duplicates(self) -> int:
        return sum(batch.duplicates for batch in self.batches)

    @property
    def replaced(self) -> int:
        return sum(batch.replaced for batch in self.batches)

    @property
    def erased(self) -> int:
        return sum(batch.erased for batch in self.batches)

    @property
    def quarantined(self) -> int:
        return sum(batch.quarantined for batch in self.batches)

    @property
    def refused(self) -> bool:
        return any(batch.status == "quarantined" for batch in self.batches)


def ingest(
    storage: Storage,
    config: Config,
    sources: Sequence[str],
    *,
    entity: str | None = None,
    clicks: bool = False,
    their_clicks: Sequence[str] = (),
    workers: Workers = HERE,
) -> IngestResult:
    """Each file is a batch of its own. Without `sources`, the files of `source.folder` that are new.

    With `their_clicks`, the `sources` are impressions without a label, whatever `clicks.separate` says.
    """
    if their_clicks:
        config = override(config, _TWO_STREAMS, "--clicks")
    if not sources and (entity or clicks):
        raise InputError("Name the file to store: --entity and --clicks do not apply to the source folder.")
    kind = _kind(config, entity, clicks)
    is_pull, tables = not sources and not their_clicks, list[DeltaTable]()
    asked, taken, unfinished = incoming.addresses([*sources, *their_clicks]), [], []
    with storage.ledger.lock("ingest"):
        files = [(delivery, kind) for delivery in incoming.named(storage, sources, tables)]
        files += [
            (delivery, partitions.FEEDBACK) for delivery in incoming.named(storage, their_clicks, tables)
        ]
        files += _new_files(storage, config, tables) if is_pull else ()
        exports, outgoing = parts.exports(storage, config, files), parts.outgoing(storage, tables)
        turns = zip(
            files,
            table_exports.exports(storage, config, files),
            read_ahead(storage, config, workers, files),
            strict=True,
        )
        for (delivery, kind), table_export, ahead in turns:
            stored_settings.require(storage, config, kind)
            logger.info(f"Ingesting {printable(delivery.address)}")
            try:
                stamp = delivery.stamp()
                company = one_file.Company(exports.get((delivery.export, kind)), table_export, outgoing)
                batch = one_file.store_or_quarantine(
                    storage, config, delivery, kind, company, asked=delivery.address in asked, ahead=ahead
                )
            except one_file.UnfinishedError as error:
                unfinished.append(f"{delivery.address} {error}")
                logger.info(printable(unfinished[-1]))
                continue
            except OSError as error:
                if error.filename != delivery.path:
                    raise
                unfinished.append(f"{delivery.address} cannot be opened: {error.strerror}.")
                logger.info(printable(unfinished[-1]))
                continue
            taken.append(_told(storage.files, batch))
            if is_pull:
                incoming.mark_pulled(storage, delivery.address, stamp)
        if tables:
            _follow_tables(storage, config, outgoing.values())
        for table in {delivery.table for delivery, _ in files if delivery.table and is_pull}:
            incoming.mark_pulled(storage, table.address, str(table.version))
    return IngestResult(tuple(taken), tuple(unfinished), tuple(outgoing))


def _follow_tables(storage: Storage, config: Config, outgoing: Collection[Batch]) -> None:
    """Remove the batches whose files have left their Delta table. Its new files hold the rows that stay."""
    reason = "its file is no longer part of the table"
    removal = Removal(actor="its Delta table", reason=reason, time=storage.now(), by_its_table=True)
    for batch in outgoing:
        incoming.mark_pulled(storage, batch.source, "")
        withdrawing.take_out(storage, config, batches.get(storage.ledger, batch.id) or batch, removal)
        logger.info(
            printable(f"Removed batch {batch.id}: {batch.source} is no longer part of its Delta table.")
        )
    for batch in withdrawing.fill_in(storage, config):
        logger.info(
            printable(f"Batch {batch.id} repeats rows that were removed. Deliver {batch.source} again.")
        )


def replay(storage: Storage, config: Config, batch_id: str) -> IngestResult:
    """Read a batch's kept original again, under today's configuration. Stored rows are not stored twice."""
    with storage.ledger.lock("ingest"):
        batch = quarantine.find(storage.ledger, batch_id)
        if batch.status == "removed":
            raise InputError(f"Batch {batch.id} was removed. To store it after all, ingest its file by name.")
        stored_settings.require(storage, config, batch.kind)
        if batch.source == batches.SERVED:
            replayed = served.replay(storage, config, batch)
        else:
            if batch.status == "quarantined":
                batch = batch.model_copy(update={"created": storage.now()})
                if batch.kind == partitions.LOG:  # clicks.separate may be what has been set since
                    batch = batch.model_copy(update={"kind": _kind(config, None, clicks=False)})
            replayed = one_file.replay(storage, config, quarantine.original(storage.files, batch), batch)
    return IngestResult((_told(storage.files, replayed),))


def store_rows(
    storage: Storage,
    config: Config,
    rows: pl.DataFrame | Iterable[pl.DataFrame],
    batch_id: str,
    also: Callable[[Transaction], None] | None = None,
) -> int:
    """Store served rows whose ids are new, and say how many. `also` joins their transaction."""
    with storage.ledger.lock("ingest"):
        frames = [rows] if isinstance(rows, pl.DataFrame) else rows
        return _told(storage.files, served.store(storage, config, frames, batch_id, also)).rows


def _told(files: Files, batch: Batch) -> Batch:
    """Say whatever about the batch needs a person's attention."""
    lines = [f'Warning: {batch.source}: the check "{c.name}" failed: {c.found}.' for c in batch.warnings]
    if batch.status == "removed":
        lines.append(f"Left out batch {batch.id}, which was removed. To store it, ingest its file by name.")
    elif batch.reason:
        lines.append(f"Quarantined {batch.source} as batch {batch.id}. {batch.reason}")
    elif batch.quarantined:
        lines.append(
            f"{batch.source} has {batch.quarantined:,} bad rows: see `clickgate quarantine {batch.id}`."
        )
    if batch.report and (batch.reason or batch.warnings):
        lines.append(f"Report: {files.local(batch.report)}")
    for line in lines:
        logger.info(printable(line))
    return batch


def _kind(config: Config, entity: str | None, clicks: bool) -> str:
    if entity is not None and clicks:
        raise InputError("A file is a side table or clicks, not both: give --entity or --clicks.")
    if clicks and not task_of(config.log_schema).predicts_clicks:
        raise InputError("Clicks are labels of 0 and 1, and this workspace has `task: regression`.")
    if entity is None:
        log = partitions.IMPRESSIONS if config.clicks.separate else partitions.LOG
        return partitions.FEEDBACK if clicks else log
    if entity not in config.entities:
        known = ", ".join(config.entities) or "none"
        raise InputError(f"There is no entity {entity!r}; clickgate.yaml declares {known} under `entities`.")
    if not config.entities[entity].fields:
        raise InputError(
            f"entities.{entity} lists no side-table columns under numeric, categorical or multi."
        )
    return partitions.side_table(entity)


def kind_in_source_folder(config: Config, inside: str) -> str:
    """A sub-folder named after an entity holds its side table, and `clicks` holds clicks."""
    top = inside.split("/")[0] if "/" in inside else None
    entity = top if top in config.entities and config.entities[top].fields else None
    return _kind(config, entity, clicks=entity is None and top == CLICKS_FOLDER)


def _new_files(storage: Storage, config: Config, tables: list[DeltaTable]) -> Iterator[tuple[Delivery, str]]:
    def is_side_table(inside: str) -> bool:
        return inside.split("/")[0] in config.entities

    for inside, delivery in incoming.new_files(storage, config.source, tables, is_side_table):
        yield delivery, kind_in_source_folder(config, inside)

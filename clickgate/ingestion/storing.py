"""Stores logs, side tables and clicks: from named files, from the source folder, or from memory."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from clickgate.config import Config
from clickgate.config.loading import override
from clickgate.errors import InputError
from clickgate.ingestion.checks import quarantine
from clickgate.ingestion.files import deliveries, incoming, unfinished
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.files.delta import DeltaTable
from clickgate.ingestion.intake import messages, one_file, parts, served, table_exports, withdrawing
from clickgate.ingestion.intake.ahead import read_ahead
from clickgate.ingestion.sources.row_source import UnfinishedError
from clickgate.ingestion.stored import stored_settings
from clickgate.objectives import objectives_of
from clickgate.runtime.progress import progress_bar
from clickgate.runtime.terminal import printable
from clickgate.runtime.workers import HERE, Workers
from clickgate.storage import batches, partitions
from clickgate.storage.batches import Batch, Removal
from clickgate.storage.files import Files
from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)

CLICKS_FOLDER, EVENTS_FOLDER = "clicks", "events"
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
    objective: str | None = None,
    their_clicks: Sequence[str] = (),
    workers: Workers = HERE,
) -> IngestResult:
    """Store each file as a batch of its own. Without `sources`, take the new files of `source.folder`.

    With `their_clicks`, the `sources` are impressions without a label, whatever `clicks.separate` says.
    """
    if their_clicks:
        config = override(config, _TWO_STREAMS, "--clicks")
    if not sources and (entity or clicks or objective):
        raise InputError(
            "Name the file to store: --entity, --clicks and --objective do not apply to the source folder."
        )
    if objective and (entity or clicks):
        raise InputError("A file of events is no side table and no clicks: give --objective alone.")
    kind = kind_of_events(config, objective) if objective else _kind(config, entity, clicks)
    is_pull, tables = not sources and not their_clicks, list[DeltaTable]()
    named, taken, left = incoming.addresses([*sources, *their_clicks]), [], []
    with storage.ledger.lock("ingest"):
        unfinished.forget_vanished(storage.ledger)
        files = [(file, kind) for file in incoming.named(storage, sources, tables)]
        files += [(file, partitions.FEEDBACK) for file in incoming.named(storage, their_clicks, tables)]
        files += _new_files(storage, config, tables) if is_pull else ()
        exports, outgoing = parts.exports(storage, config, files), parts.outgoing(storage, tables)
        being_written = deliveries.open_for_writing([file for file, _ in files])
        turns = zip(
            files,
            table_exports.exports(storage, config, files),
            read_ahead(storage, config, workers, files),
            strict=True,
        )
        with progress_bar("Ingesting", len(files)) as advance:
            for (file, kind), table_export, ahead in turns:
                stored_settings.require(storage, config, kind)
                logger.info(f"Ingesting {printable(file.address)}")
                export = exports.get((file.export, kind))
                arrival = one_file.Arrival(file.address in named, is_pull, export, table_export, outgoing)
                try:
                    if file in being_written:
                        raise UnfinishedError("a process has it open for writing")
                    batch = one_file.store_or_quarantine(storage, config, file, kind, arrival, ahead)
                    taken.append(logged(storage.files, batch))
                except UnfinishedError as error:
                    left.append(_leave_alone(storage, file, str(error)))
                except OSError as error:
                    if error.filename != file.path:
                        raise
                    left.append(_leave_alone(storage, file, f"cannot be opened: {error.strerror}."))
                advance(1)
        if tables:
            _follow_tables(storage, config, outgoing.values())
        for table in {file.table for file, _ in files if file.table and is_pull}:
            incoming.mark_pulled(storage, table.address, str(table.version))
    return IngestResult(tuple(taken), tuple(left), tuple(outgoing))


def _leave_alone(storage: Storage, delivery: Delivery, problem: str) -> str:
    """Record that the file could not be taken in yet, and return a sentence that says why."""
    file = unfinished.UnfinishedFile(source=delivery.address, problem=problem, since=storage.now())
    unfinished.note(storage.ledger, file)
    logger.info(printable(file.sentence))
    return file.sentence


def _follow_tables(storage: Storage, config: Config, outgoing: Collection[Batch]) -> None:
    """Remove the batches whose files have left their Delta table. Its new files hold the rows that stay."""
    reason = "its file is no longer part of the table"
    removal = Removal(actor="its Delta table", reason=reason, time=storage.now(), by_its_table=True)
    for batch in outgoing:
        incoming.mark_pulled(storage, batch.source, "")
        withdrawing.take_out(storage, config, batches.get(storage.ledger, batch.id) or batch, removal)
        logger.info(printable(f"Removed batch {batch.id}: {batch.source} has left its Delta table."))
    for batch in withdrawing.fill_in(storage, config):
        logger.info(printable(f"Batch {batch.id} repeats removed rows. Deliver {batch.source} again."))


def replay(storage: Storage, config: Config, batch_id: str) -> IngestResult:
    """Read a batch's kept original again, under today's configuration. Stored rows are not stored twice."""
    with storage.ledger.lock("ingest"):
        batch = quarantine.find(storage.ledger, batch_id)
        if batch.status == "removed":
            raise InputError(f"Batch {batch.id} was removed. To store it after all, ingest its file by name.")
        stored_settings.require(storage, config, batch.kind)
        if batch.source == batches.SERVED:
            replayed = served.replay(storage, config, batch)
        elif batch.source.startswith(batches.KAFKA):
            replayed = messages.replay(storage, config, batch)
        else:
            if batch.status == "quarantined":
                batch = batch.model_copy(update={"created": storage.now()})
                if batch.kind == partitions.LOG:  # clicks.separate may be what has been set since
                    batch = batch.model_copy(update={"kind": _kind(config, None, clicks=False)})
            replayed = one_file.replay(storage, config, quarantine.original(storage.files, batch), batch)
    return IngestResult((logged(storage.files, replayed),))


def store_rows(
    storage: Storage, config: Config, rows: pl.DataFrame | Iterable[pl.DataFrame], batch_id: str
) -> int:
    """Store those of these typed rows whose ids are new, as served traffic, and return how many."""
    with storage.ledger.lock("ingest"):
        frames = [rows] if isinstance(rows, pl.DataFrame) else rows
        return logged(storage.files, served.store(storage, config, frames, batch_id)).rows


def logged(files: Files, batch: Batch) -> Batch:
    """Log whatever about the batch needs a person's attention. The batch's record holds all of it too."""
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
    if clicks and not objectives_of(config.log_schema).main.task.predicts_clicks:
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


def kind_of_events(config: Config, objective: str) -> str:
    if objective not in config.objectives:
        known = ", ".join(config.objectives) or "none"
        raise InputError(
            f"There is no further objective {objective!r}; clickgate.yaml lists {known} under `objectives`."
        )
    if not config.columns.time:
        raise InputError("Events are matched to impressions by id and time, so they need columns.time.")
    return partitions.events(objective)


def kind_in_source_folder(config: Config, inside: str) -> str:
    """A sub-folder named after an entity holds its side table, `clicks` clicks, and `events/NAME` events."""
    folders = inside.split("/")[:-1]
    if folders[1:] and folders[0] == EVENTS_FOLDER and folders[1] in config.objectives:
        return kind_of_events(config, folders[1])
    top = inside.split("/")[0] if "/" in inside else None
    entity = top if top in config.entities and config.entities[top].fields else None
    return _kind(config, entity, clicks=entity is None and top == CLICKS_FOLDER)


def _new_files(storage: Storage, config: Config, tables: list[DeltaTable]) -> Iterator[tuple[Delivery, str]]:
    def is_side_table(inside: str) -> bool:
        return inside.split("/")[0] in config.entities

    for inside, delivery in incoming.new_files(storage, config.source, tables, is_side_table):
        yield delivery, kind_in_source_folder(config, inside)

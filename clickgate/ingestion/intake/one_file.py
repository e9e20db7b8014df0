"""Works out what a delivered file is to the workspace: new, known, grown, or needed to mend a batch."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from clickgate.config import Config
from clickgate.errors import InputError
from clickgate.ingestion.files import recognition
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.intake import mending, parts, table_exports
from clickgate.ingestion.intake.ahead import ReadAhead
from clickgate.ingestion.intake.batch_intake import BatchIntake, Replacement
from clickgate.ingestion.sources.files import FileRows
from clickgate.ingestion.sources.originals import as_delivered
from clickgate.ingestion.stored import stored_settings
from clickgate.runtime.terminal import printable
from clickgate.storage import batches, journal, partitions
from clickgate.storage.batches import Batch
from clickgate.storage.ledger import Transaction
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)

_COUNTS = ("rows", "duplicates", "replaced", "erased", "quarantined")


@dataclass(frozen=True)
class Arrival:
    """How a file came, and what the other files of the same call mean for it."""

    is_named: bool
    """It was asked for by its own name. Only then does a file whose batch was removed come back."""
    is_pulled: bool
    """It was found in `source.folder`."""
    export: parts.PartFiles | None
    table_export: table_exports.SideTableExport | None
    outgoing: dict[str, Batch]
    """The batches whose files have left a Delta table, and which are removed at the end of the call."""


def store_or_quarantine(
    storage: Storage, config: Config, delivery: Delivery, kind: str, arrival: Arrival, ahead: ReadAhead | None
) -> Batch:
    """Take the file in, and return what became of it this time. The caller holds the `ingest` lock."""
    stamp = delivery.stamp()
    if ahead is None or ahead.stamp != stamp:
        ahead = ReadAhead(stamp, recognition.recognise(delivery, kind))
    file = recognition.apart_from_its_twin(storage.ledger, config.log_schema, delivery, kind, ahead.file)
    if arrival.table_export:
        file = arrival.table_export.identified(file)
    source = FileRows(storage, config, delivery, stamp, file, arrival.is_pulled)
    earlier, place = batches.get(storage.ledger, file.id), recognition.place(storage, delivery.address)
    if earlier is not None and earlier.status == "stored":
        if delivery.table and arrival.outgoing.pop(earlier.id, None):  # The table wrote the same file anew.
            with storage.ledger.transaction() as connection:
                batches.record(
                    connection, earlier.model_copy(update={"place": place, "source": delivery.address})
                )
        return _without_new_batch(source, _deliver_again(storage, config, delivery, earlier))
    if earlier is not None and earlier.status == "removed":
        is_restored = delivery.table and earlier.removals and earlier.removals[-1].by_its_table
        if not (arrival.is_named or is_restored):
            nothing = dict.fromkeys(_COUNTS, 0) | {"checks": ()}
            return _without_new_batch(source, earlier.model_copy(update=nothing))
    forerunner = recognition.forerunner(storage, config.log_schema, delivery, kind, file)
    origin, after_line = None, 0
    if earlier is not None and earlier.removals:
        # It keeps the ids that its lines had, which later forms of its file share.
        origin, after_line, last = earlier.origin, earlier.after_line, earlier.removals[-1]
        logger.info(printable(f"Batch {earlier.id} comes back. {last.actor} had removed it: {last.reason}"))
    elif forerunner is not None:
        _mend_with_earlier_forms(storage, config, delivery, forerunner)
        origin = forerunner.origin or forerunner.id
        after_line = (forerunner.last_line or 0) if partitions.has_ids(kind) else 0
        if (
            after_line
            and forerunner.status == "stored"
            and delivery.content(forerunner.size).prefix_cuts_a_line
        ):
            after_line -= 1  # The file had been cut off in its last cell, so that line is read again.
    draft = Batch(
        id=file.id,
        kind=kind,
        source=delivery.address,
        place=place,
        head=file.head,
        status="quarantined",
        created=storage.now(),
        turn=batches.next_turn(storage.ledger),
        size=file.content.size,
        origin=origin,
        after_line=after_line,
        removals=earlier.removals if earlier else (),
        readings=earlier.readings if earlier else 0,
        values=delivery.values,
        export=arrival.table_export and arrival.table_export.record,
        same_as=file.same_as,
    )
    is_as_prepared = file.id == ahead.file.id and origin is None
    intake = BatchIntake(
        storage,
        config,
        source,
        draft,
        joint_checks=arrival.export.checks if arrival.export else None,
        objection=lambda: arrival.table_export.objection if arrival.table_export else None,
        outgoing=arrival.outgoing if delivery.table else (),
        prepared=ahead.prepared if is_as_prepared else None,
    )
    if forerunner is not None and forerunner.status == "removed" and forerunner.last_line is None:
        return intake.refuse(
            f"It begins with the lines of batch {forerunner.id}, which was removed. Take those out of the "
            "file, or replay this batch to store them after all."
        )
    return intake.run()


def replay(storage: Storage, config: Config, original: Delivery, batch: Batch) -> Batch:
    """Read the file of a known batch again, and store what now passes and is not stored yet."""
    if batch.status == "stored":
        if not partitions.has_ids(batch.kind):
            raise InputError(
                "The rest of this side table is stored already; deliver its mended rows as a new file."
            )
        config = stored_settings.under(config, batch.settings, but=stored_settings.SPELLINGS)
    return _read_again(storage, config, original, table_exports.under_todays_choice(config, batch))


def complete(storage: Storage, config: Config, found: Delivery, batch: Batch) -> Batch | None:
    """Store what a stored batch lacks: rows whose files are lost, or that a removed batch held for it.

    Returns None if no row had to be stored anew.
    """
    damage = mending.Damage(storage)
    if not batch.incomplete and not damage.of(batch):
        return None
    config = stored_settings.under(config, batch.settings)
    with as_delivered(found, batch) as delivery:
        if damaged := damage.of(batch):
            logger.info(f"Mending {len(damaged):,} missing or damaged files of batch {batch.id}")
            if not mending.write_again(storage, config, delivery, batch, damage):
                own = partitions.of_batch(storage.ledger, batch.id)
                start = batch.start or min(p.first_time for p in own)
                ignored = partial(damage.can_ignore, batch)
                aside = [p for p in own if p.kind == partitions.REPLACED and p not in damaged]
                return read_afresh(storage, config, delivery, batch, start=start, ignored=ignored, kept=aside)
        return _read_again(storage, config, delivery, batch) if batch.incomplete else None


def read_afresh(
    storage: Storage,
    config: Config,
    delivery: Delivery,
    batch: Batch,
    *,
    start: datetime | None,
    ignored: Callable[[Partition], bool],
    also: Callable[[Transaction], None] = lambda _: None,
    kept: Sequence[Partition] = (),
) -> Batch:
    """Replace a stored batch's partitions, in one transaction that `also` joins. If it is refused, they stay.

    `start` is the time of rows that have none, and `ignored` partitions are not searched for duplicates. Its
    rows in `kept` stay where they are.
    """
    own = [partition for partition in partitions.of_batch(storage.ledger, batch.id) if partition not in kept]

    def retire(connection: Transaction) -> None:
        partitions.remove(connection, own)
        also(connection)

    emptied = batch.model_copy(update={"rows": 0, "replaced": 0, "readings": batch.readings + 1})
    replacing = Replacement(
        start, lambda other: other not in kept and (other.batch == batch.id or ignored(other)), retire
    )
    return _read_again(storage, config, delivery, emptied, replacing)


def _read_again(
    storage: Storage, config: Config, delivery: Delivery, batch: Batch, replacing: Replacement | None = None
) -> Batch:
    source = FileRows(
        storage, config, delivery, delivery.stamp(), recognition.recognise(delivery, batch.kind)
    )
    return BatchIntake(storage, config, source, batch, replacing=replacing).run()


def _without_new_batch(source: FileRows, outcome: Batch) -> Batch:
    """Record that the file has been dealt with, where no batch's transaction does so."""
    with source.storage.ledger.transaction(routine=True) as connection:
        source.commit(connection)
    return outcome


def _mend_with_earlier_forms(storage: Storage, config: Config, delivery: Delivery, batch: Batch) -> None:
    """Mend the batches that the file was before it grew. Only the grown file still has their rows."""
    damage = mending.Damage(storage)
    for member in sorted([batch, *batches.family(storage.ledger, batch)], key=lambda member: member.size):
        if member.status == "stored" and damage.of(member) and recognition.begins_with(delivery, member):
            complete(storage, config, delivery, member)


def _deliver_again(storage: Storage, config: Config, delivery: Delivery, batch: Batch) -> Batch:
    if batch.origin is not None:
        _mend_with_earlier_forms(storage, config, delivery, batch)
    if completed := complete(storage, config, delivery, batches.get(storage.ledger, batch.id) or batch):
        return completed
    entry = journal.Entry(time=storage.now(), kind="redelivery", subject=batch.id, text=delivery.address)
    journal.add(storage.ledger, entry)
    again = {"rows": 0, "duplicates": batch.rows + batch.duplicates, "replaced": 0}
    return batch.model_copy(update=again | {"source": delivery.address, "checks": ()})

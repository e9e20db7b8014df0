"""One file's way in: read, type, de-duplicate, check, and then store or quarantine in one transaction."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from clickgate.config import Config
from clickgate.errors import InputError
from clickgate.ingest import redacting
from clickgate.ingest.checks import profiles, quarantine, report
from clickgate.ingest.checks.profiles import Profile
from clickgate.ingest.intake import mending, parts, recognition, table_exports
from clickgate.ingest.intake.ahead import Ahead, Prepared
from clickgate.ingest.intake.duplicates import SeenIds
from clickgate.ingest.intake.good_rows import GoodRows
from clickgate.ingest.intake.new_rows import NewRows, write_new_rows
from clickgate.ingest.intake.recognition import Recognised
from clickgate.ingest.intake.settling import settle
from clickgate.ingest.intake.sources import as_delivered
from clickgate.ingest.intake.writer import PartitionWriter
from clickgate.ingest.repeats.lines import AmbiguousError
from clickgate.ingest.repeats.superseding import Revision
from clickgate.ingest.sources.deliveries import Delivery
from clickgate.ingest.stored import erasures, stored_settings
from clickgate.runtime.importing import large_imports
from clickgate.runtime.terminal import printable
from clickgate.storage import batches, journal, merging, partitions
from clickgate.storage.batches import Batch, Check
from clickgate.storage.ledger import Transaction
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)

_IDENTITY = {"id", "kind", "source", "place", "head", "size", "created", "values", "export", "same_as"}
_HISTORY = {"turn", "origin", "after_line", "removals", "readings", "start", "redacted"}
_COUNTS = ("rows", "duplicates", "replaced", "erased", "quarantined")


class UnfinishedError(Exception):
    """Nothing is wrong with the file that waiting will not mend, so nothing about it is recorded."""

    def __init__(self, sign: str) -> None:
        super().__init__(
            f"is still being written: {sign}. Nothing of it was stored; ingest it once it is whole."
        )


@dataclass(frozen=True)
class Company:
    """What the other files of the same call mean for this one."""

    export: parts.Export | None = None
    table_export: table_exports.Export | None = None
    outgoing: dict[str, Batch] = field(default_factory=dict)
    """The batches whose files have left a Delta table, and which are removed at the end of the call."""


def store_or_quarantine(
    storage: Storage,
    config: Config,
    delivery: Delivery,
    kind: str,
    company: Company,
    *,
    asked: bool = True,
    ahead: Ahead | None = None,
) -> Batch:
    """What became of the file this time. What was removed stays out unless it was `asked` for by name.

    The caller holds the `ingest` lock.
    """
    if delivery.is_open_for_writing():
        raise UnfinishedError("a process has it open for writing")
    stamp = delivery.stamp()
    if ahead is None or ahead.stamp != stamp:
        ahead = Ahead(stamp, recognition.recognise(delivery, kind))
    file = recognition.apart_from_its_twin(storage.ledger, config.log_schema, delivery, kind, ahead.file)
    if company.table_export:
        file = company.table_export.identified(file)
    earlier, place = batches.get(storage.ledger, file.id), recognition.place(storage, delivery.address)
    if earlier is not None and earlier.status == "stored":
        if delivery.table and company.outgoing.pop(earlier.id, None):  # The table wrote the same file anew.
            with storage.ledger.transaction() as connection:
                batches.record(
                    connection, earlier.model_copy(update={"place": place, "source": delivery.address})
                )
        return _deliver_again(storage, config, delivery, earlier)
    is_wanted = asked or bool(
        delivery.table and earlier and earlier.removals and earlier.removals[-1].by_its_table
    )
    if earlier is not None and earlier.status == "removed" and not is_wanted:
        return earlier.model_copy(update=dict.fromkeys(_COUNTS, 0) | {"checks": ()})
    forerunner = recognition.forerunner(storage, config.log_schema, delivery, kind, file)
    origin, after_line = None, 0
    if earlier is not None and earlier.removals:
        # It keeps the ids that its lines had, which later forms of its file share.
        origin, after_line, last = earlier.origin, earlier.after_line, earlier.removals[-1]
        logger.info(printable(f"Batch {earlier.id} comes back. {last.actor} had removed it: {last.reason}"))
    elif forerunner is not None:
        _mend_with_earlier_forms(storage, config, delivery, forerunner)
        origin = forerunner.origin or forerunner.id
        after_line = (forerunner.last_line or 0) if kind in partitions.WITH_IDS else 0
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
        export=company.table_export and company.table_export.record,
        same_as=file.same_as,
    )
    is_as_prepared = file.id == ahead.file.id and origin is None
    intake = _Intake(
        storage, config, delivery, draft, company, prepared=ahead.prepared if is_as_prepared else None
    )
    if forerunner is not None and forerunner.status == "removed" and forerunner.last_line is None:
        return intake.refuse(
            f"It begins with the lines of batch {forerunner.id}, which was removed. Take those out of the "
            "file, or replay this batch to store them after all."
        )
    return intake.run(stamp, file)


def replay(storage: Storage, config: Config, original: Delivery, batch: Batch) -> Batch:
    """Read the file of a known batch again, and store what now passes and is not stored yet."""
    if batch.status == "stored":
        if batch.kind not in partitions.WITH_IDS:
            raise InputError(
                "The rest of this side table is stored already; deliver its mended rows as a new file."
            )
        config = stored_settings.under(config, batch.settings, but=stored_settings.SPELLINGS)
    return _Intake(storage, config, original, table_exports.under_todays_choice(config, batch)).run_again()


def complete(storage: Storage, config: Config, found: Delivery, batch: Batch) -> Batch | None:
    """Store what a stored batch lacks: rows whose files are lost, or that a removed batch held for it.

    None if no row had to be stored anew.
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
                start, ignored = (
                    batch.start or min(p.first_time for p in own),
                    partial(damage.can_ignore, batch),
                )
                aside = [p for p in own if p.kind == partitions.REPLACED and p not in damaged]
                return read_afresh(storage, config, delivery, batch, start=start, ignored=ignored, kept=aside)
        return _Intake(storage, config, delivery, batch).run_again() if batch.incomplete else None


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
    replacing = _Replacing(
        start, lambda other: other not in kept and (other.batch == batch.id or ignored(other)), retire
    )
    return _Intake(storage, config, delivery, emptied, replacing=replacing).run_again()


def _mend_with_earlier_forms(storage: Storage, config: Config, delivery: Delivery, batch: Batch) -> None:
    """The forms that a file had before it grew are gone, so their lost rows can come only from this one."""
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


@dataclass(frozen=True)
class _Replacing:
    start: datetime | None
    ignored: Callable[[Partition], bool]
    retire: Callable[[Transaction], None]


class _Intake:
    def __init__(
        self,
        storage: Storage,
        config: Config,
        delivery: Delivery,
        earlier: Batch,
        company: Company | None = None,
        replacing: _Replacing | None = None,
        prepared: Prepared | None = None,
    ) -> None:
        self._storage, self._config, self._delivery, self._earlier = storage, config, delivery, earlier
        self._kind, self._company = earlier.kind, company or Company()
        self._new, self._replacing = NewRows(), replacing
        self._rows = GoodRows(storage, config, delivery, earlier)
        self._prepared, self._tally = prepared, (prepared or self._rows).tally
        self._ignored = replacing.ignored if replacing else lambda _: False
        self._is_log = earlier.kind in (partitions.LOG, partitions.IMPRESSIONS)
        self._seen = None
        if earlier.kind in partitions.WITH_IDS:
            self._seen = SeenIds(storage, config, earlier, ignored=self._ignored, own_only=self._is_log)
        start = replacing.start if replacing else table_exports.start(storage.ledger, earlier)
        self._writer = PartitionWriter(storage, config.columns, earlier, start)

    def run_again(self) -> Batch:
        """For the file of a batch that is recorded already."""
        return self.run(self._delivery.stamp(), recognition.recognise(self._delivery, self._kind))

    def run(self, stamp: str, file: Recognised) -> Batch:
        try:
            damage = file.damage or self._write()
            if self._delivery.stamp() != stamp:
                raise UnfinishedError("it changed while it was read")
            if damage:
                return self.refuse(f"It cannot be read: {damage}.", unreadable=True)
            if not file.content.is_closed and self._tally.last_broken_line == self._tally.last_line:
                raise UnfinishedError(
                    f"it stops in the middle of line {self._tally.last_line:,} "
                    "(if that really is its end, add a line break)"
                )
            return self._judge()
        except Exception:
            self._writer.discard()
            raise

    def _write(self) -> InputError | None:
        if self._prepared:
            self._new, self._writer.written = self._prepared.new, self._prepared.written
            return None
        rate = self._config.clicks.negative_rate
        try:
            self._new = write_new_rows(self._rows, self._seen, self._writer, rate)
        except InputError as damage:
            return damage
        self._tally.doubts.update(self._new.doubts)
        return None

    def _check(self, before: Profile) -> tuple[Check, ...]:
        if self._prepared and self._prepared.checks is not None:
            return self._prepared.checks
        with large_imports():  # of Great Expectations
            from clickgate.ingest.checks import suite

        export = self._company.export
        together = partial(export.checks, self._earlier, before) if export else None
        return suite.run(self._tally, self._config, before, together)

    def _judge(self) -> Batch:
        tally = self._tally
        before = profiles.current(self._storage.ledger, self._kind)
        results = self._check(before)
        if failed := next((check for check in results if check.blocks and not check.passed), None):
            return self.refuse(f'The check "{failed.name}" failed: {failed.found}.', checks=results)
        if self._company.table_export and (objection := self._company.table_export.objection):
            return self.refuse(objection, checks=results)
        try:
            revision = self._settle_repeats()
        except AmbiguousError as doubt:
            return self.refuse(str(doubt), checks=results)
        good, new = tally.rows - tally.bad - tally.erased, self._new.count
        earlier = self._earlier
        unstored = earlier.quarantined + (earlier.duplicates if earlier.incomplete else 0)
        if earlier.status == "stored" and new > unstored and not self._replacing:
            return self.refuse(
                "Its stored rows would count twice: they are cleared, or columns.id has changed."
            )
        rows = min(earlier.rows + new, good)
        settings = stored_settings.today(self._config, self._kind)
        batch = self._outcome(
            status="stored",
            last_line=tally.last_line,
            rows=rows,
            duplicates=good - rows,
            replaced=earlier.replaced + self._new.replaced,
            erased=tally.erased,
            quarantined=tally.bad,
            checks=results,
            settings=settings,
            overlaps=self._new.overlaps,
        )
        self._keep_evidence(batch)
        profile = profiles.after(tally, self._config, before)
        # From here on the files must stay: a commit that fails may have gone through all the same.
        written, self._writer.written = self._writer.written, []
        with self._storage.ledger.transaction() as connection:
            if self._replacing:
                self._replacing.retire(connection)
            revision.commit(connection)
            partitions.commit(connection, written)
            batches.record(connection, batch)
            if earlier.status == "quarantined":
                stored_settings.keep(connection, self._kind, settings)
            profiles.keep(connection, self._kind, profile)
        merging.repack(self._storage, revision.wrong)
        return batch.model_copy(
            update={"rows": new, "duplicates": good - new, "replaced": self._new.replaced}
        )

    def _settle_repeats(self) -> Revision:
        """Drop the rows that the log has, and say how the stored ones have to change."""
        if not self._is_log or (self._prepared and self._prepared.is_alone):
            return Revision()
        batch, written, outgoing = self._earlier, self._writer.written, self._company.outgoing
        settled = settle(
            self._storage,
            self._config,
            batch,
            self._delivery,
            written,
            self._new.count,
            ignored=self._ignored,
            outgoing=outgoing,
        )
        if settled is None:
            return Revision()
        self._writer.discard()
        self._new, self._writer.written = settled.new, settled.written
        self._earlier = batch.model_copy(update={"start": batch.start or settled.start})
        return settled.revision

    def refuse(self, reason: str, **facts: Any) -> Batch:
        self._writer.discard()
        batch = self._outcome(status="quarantined", quarantined=self._tally.rows, reason=reason, **facts)
        if self._earlier.status == "stored":
            # A failed replay leaves the stored rows' record.
            return batch.model_copy(update={"report": None})
        self._keep_evidence(batch)
        with self._storage.ledger.transaction() as connection:
            batches.record(connection, batch)
        return batch

    def _outcome(self, **facts: Any) -> Batch:
        identity = self._earlier.model_dump(include=_IDENTITY | _HISTORY)
        report_path = f"reports/batches/{self._earlier.id}.html"
        return Batch(**identity, report=report_path, **facts)

    def _keep_evidence(self, batch: Batch) -> None:
        erased = erasures.erased(self._storage.ledger)
        bad_rows = redacting.bad_rows_without(self._tally.bad_rows, erased)
        if batch.reason or batch.quarantined:
            with redacting.without_erased(self._delivery, batch, self._config, erased) as original:
                if original:
                    quarantine.keep_original(self._storage.files, batch.id, original)
        quarantine.keep_bad_rows(self._storage.files, batch.id, bad_rows)
        self._storage.files.write(str(batch.report), report.render(batch, bad_rows).encode())

"""One file's way in: read, type, de-duplicate, check, and then store or quarantine in one transaction."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

import sqlalchemy as sa

from clickgate.errors import InputError
from clickgate.logs import batches, partitions, profiles, quarantine, report, stored_settings
from clickgate.logs.batches import Batch, Check
from clickgate.logs.deliveries import Delivery
from clickgate.logs.intake import mending, parts, recognition
from clickgate.logs.intake.ahead import Ahead, Prepared
from clickgate.logs.intake.duplicates import SeenIds
from clickgate.logs.intake.good_rows import GoodRows
from clickgate.logs.intake.new_rows import NewRows, write_new_rows
from clickgate.logs.intake.recognition import Recognised
from clickgate.logs.intake.sources import as_delivered
from clickgate.logs.intake.writer import PartitionWriter
from clickgate.logs.partitions import Partition
from clickgate.logs.profiles import Profile
from clickgate.runtime.importing import large_imports
from clickgate.runtime.progress import say
from clickgate.runtime.terminal import printable
from clickgate.storage import journal
from clickgate.storage.workspace import Workspace

_IDENTITY = {"id", "kind", "source", "place", "head", "size", "created"}
_HISTORY = {"origin", "after_line", "removals", "readings"}


class UnfinishedError(Exception):
    """Nothing is wrong with the file that waiting will not mend, so nothing about it is recorded."""

    def __init__(self, sign: str) -> None:
        super().__init__(
            f"is still being written: {sign}. Nothing of it was stored; ingest it once it is whole."
        )


def store_or_quarantine(
    workspace: Workspace,
    delivery: Delivery,
    kind: str,
    *,
    asked: bool = True,
    export: parts.Export | None = None,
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
    file = recognition.apart_from_its_twin(workspace, delivery, kind, ahead.file)
    earlier = batches.get(workspace, file.id)
    if earlier is not None and earlier.status == "stored":
        return _deliver_again(workspace, delivery, earlier)
    if earlier is not None and earlier.status == "removed" and not asked:
        return earlier.model_copy(update={"rows": 0, "duplicates": 0, "quarantined": 0, "checks": ()})
    forerunner = recognition.forerunner(workspace, delivery, kind, file)
    origin, after_line = None, 0
    if earlier is not None and earlier.removals:
        # It keeps the ids that its lines had, which later forms of its file share.
        origin, after_line, last = earlier.origin, earlier.after_line, earlier.removals[-1]
        say(printable(f"Batch {earlier.id} comes back. {last.actor} had removed it: {last.reason}"))
    elif forerunner is not None:
        _mend_with_earlier_forms(workspace, delivery, forerunner)
        origin = forerunner.origin or forerunner.id
        after_line = (forerunner.last_line or 0) if kind in partitions.WITH_IDS else 0
    draft = Batch(
        id=file.id,
        kind=kind,
        source=delivery.address,
        place=recognition.place(workspace, delivery.address),
        head=file.head,
        status="quarantined",
        created=workspace.now(),
        size=file.content.size,
        origin=origin,
        after_line=after_line,
        removals=earlier.removals if earlier else (),
        readings=earlier.readings if earlier else 0,
    )
    is_as_prepared = file.id == ahead.file.id and origin is None
    intake = _Intake(workspace, delivery, draft, export, prepared=ahead.prepared if is_as_prepared else None)
    if rewritten := parts.rewritten_batches(workspace, delivery):
        sign = f"Its Delta table has rewritten or deleted the files of the batches {', '.join(rewritten)}"
        if kind == partitions.LOG and workspace.config.columns.id is None:
            return intake.refuse(
                f"{sign}, and without columns.id their rows would count twice. "
                "Take them out with `clickgate remove`, then replay this batch."
            )
        say(f"Warning: {sign}. Rows that it deleted stay stored until you `clickgate remove` those.")
    if forerunner is not None and forerunner.status == "removed" and forerunner.last_line is None:
        return intake.refuse(
            f"It begins with the lines of batch {forerunner.id}, which was removed. Take those out of the "
            "file, or replay this batch to store them after all."
        )
    return intake.run(stamp, file)


def replay(workspace: Workspace, original: Delivery, batch: Batch) -> Batch:
    """Read the file of a known batch again, and store what now passes and is not stored yet."""
    if batch.status == "stored":
        if batch.kind not in partitions.WITH_IDS:
            raise InputError(
                "The rest of this side table is stored already; deliver its mended rows as a new file."
            )
        workspace = stored_settings.under(workspace, batch.settings, but=stored_settings.SPELLINGS)
    return _Intake(workspace, original, batch).run_again()


def complete(workspace: Workspace, found: Delivery, batch: Batch) -> Batch | None:
    """Store what a stored batch lacks: rows whose files are lost, or that a removed batch held for it.

    None if no row had to be stored anew.
    """
    damage = mending.Damage(workspace)
    if not batch.incomplete and not damage.of(batch):
        return None
    workspace = stored_settings.under(workspace, batch.settings)
    with as_delivered(found, batch) as delivery:
        if damaged := damage.of(batch):
            say(f"Mending {len(damaged):,} missing or damaged files of batch {batch.id}")
            if not mending.write_again(workspace, delivery, batch, damage):
                start = min(partition.first_time for partition in partitions.of_batch(workspace, batch.id))
                ignored = partial(damage.can_ignore, batch)
                return read_afresh(workspace, delivery, batch, start=start, ignored=ignored)
        return _Intake(workspace, delivery, batch).run_again() if batch.incomplete else None


def read_afresh(
    workspace: Workspace,
    delivery: Delivery,
    batch: Batch,
    *,
    start: datetime | None,
    ignored: Callable[[Partition], bool],
    also: Callable[[sa.Connection], None] = lambda _: None,
) -> Batch:
    """Replace a stored batch's partitions, in one transaction that `also` joins. If it is refused, they stay.

    `start` is the time of rows that have none, and `ignored` partitions are not searched for duplicates.
    """
    own = partitions.of_batch(workspace, batch.id)

    def retire(connection: sa.Connection) -> None:
        partitions.remove(connection, own)
        also(connection)

    emptied = batch.model_copy(update={"rows": 0, "readings": batch.readings + 1})
    replacing = _Replacing(start, lambda other: other.batch == batch.id or ignored(other), retire)
    return _Intake(workspace, delivery, emptied, replacing=replacing).run_again()


def _mend_with_earlier_forms(workspace: Workspace, delivery: Delivery, batch: Batch) -> None:
    """The forms that a file had before it grew are gone, so their lost rows can come only from this one."""
    damage = mending.Damage(workspace)
    for member in sorted([batch, *batches.family(workspace, batch)], key=lambda member: member.size):
        if member.status == "stored" and damage.of(member) and recognition.begins_with(delivery, member):
            complete(workspace, delivery, member)


def _deliver_again(workspace: Workspace, delivery: Delivery, batch: Batch) -> Batch:
    if batch.origin is not None:
        _mend_with_earlier_forms(workspace, delivery, batch)
    if completed := complete(workspace, delivery, batches.get(workspace, batch.id) or batch):
        return completed
    entry = journal.Entry(time=workspace.now(), kind="redelivery", subject=batch.id, text=delivery.address)
    journal.add(workspace, entry)
    again = {"source": delivery.address, "rows": 0, "duplicates": batch.rows + batch.duplicates, "checks": ()}
    return batch.model_copy(update=again)


@dataclass(frozen=True)
class _Replacing:
    start: datetime | None
    ignored: Callable[[Partition], bool]
    retire: Callable[[sa.Connection], None]


class _Intake:
    def __init__(
        self,
        workspace: Workspace,
        delivery: Delivery,
        earlier: Batch,
        export: parts.Export | None = None,
        replacing: _Replacing | None = None,
        prepared: Prepared | None = None,
    ) -> None:
        self._workspace, self._delivery, self._earlier = workspace, delivery, earlier
        self._kind, self._export, self._new, self._replacing = earlier.kind, export, NewRows(), replacing
        self._rows = GoodRows(workspace, delivery, earlier)
        self._prepared, self._tally = prepared, (prepared or self._rows).tally
        ignored = replacing.ignored if replacing else lambda _: False
        has_ids = earlier.kind in partitions.WITH_IDS
        self._seen = SeenIds(workspace, earlier, ignored=ignored) if has_ids else None
        self._writer = PartitionWriter(workspace, earlier, replacing.start if replacing else None)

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
        rate = self._workspace.config.clicks.negative_rate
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
            from clickgate.logs import checks

        together = partial(self._export.checks, self._earlier, before) if self._export else None
        return checks.run(self._tally, self._workspace.config, before, together)

    def _judge(self) -> Batch:
        workspace, tally = self._workspace, self._tally
        before = profiles.current(workspace, self._kind)
        results = self._check(before)
        if failed := next((check for check in results if check.blocks and not check.passed), None):
            return self.refuse(f'The check "{failed.name}" failed: {failed.found}.', checks=results)
        good, new = tally.rows - tally.bad, self._new.count
        earlier = self._earlier
        unstored = earlier.quarantined + (earlier.duplicates if earlier.incomplete else 0)
        if earlier.status == "stored" and new > unstored and not self._replacing:
            return self.refuse(
                "Its stored rows would count twice: they are cleared, or columns.id has changed."
            )
        rows = min(earlier.rows + new, good)
        settings = stored_settings.today(workspace.config, self._kind)
        batch = self._outcome(
            status="stored",
            last_line=tally.last_line,
            rows=rows,
            duplicates=good - rows,
            quarantined=tally.bad,
            checks=results,
            settings=settings,
            overlaps=self._new.overlaps,
        )
        self._keep_evidence(batch)
        profile = profiles.after(tally, workspace.config, before)
        # From here on the files must stay: a commit that fails may have gone through all the same.
        written, self._writer.written = self._writer.written, []
        with workspace.ledger.transaction() as connection:
            if self._replacing:
                self._replacing.retire(connection)
            partitions.commit(connection, written)
            batches.record(connection, batch)
            if earlier.status == "quarantined":
                stored_settings.keep(connection, self._kind, settings)
            profiles.keep(connection, self._kind, profile)
        return batch.model_copy(update={"rows": new, "duplicates": good - new})

    def refuse(self, reason: str, **facts: Any) -> Batch:
        self._writer.discard()
        batch = self._outcome(status="quarantined", quarantined=self._tally.rows, reason=reason, **facts)
        if self._earlier.status == "stored":
            # A failed replay leaves the stored rows' record.
            return batch.model_copy(update={"report": None})
        self._keep_evidence(batch)
        with self._workspace.ledger.transaction() as connection:
            batches.record(connection, batch)
        return batch

    def _outcome(self, **facts: Any) -> Batch:
        identity = self._earlier.model_dump(include=_IDENTITY | _HISTORY)
        report_path = f"reports/batches/{self._earlier.id}.html"
        return Batch(**identity, report=report_path, **facts)

    def _keep_evidence(self, batch: Batch) -> None:
        workspace, bad_rows = self._workspace, self._tally.bad_rows
        if batch.reason or batch.quarantined:
            quarantine.keep_original(workspace, batch.id, self._delivery)
        quarantine.keep_bad_rows(workspace, batch.id, bad_rows)
        workspace.files.write(str(batch.report), report.render(batch, bad_rows).encode())

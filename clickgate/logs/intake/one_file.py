"""One file's way in: read, type, de-duplicate, check, and then store or quarantine in one transaction."""

from functools import partial
from typing import Any

from clickgate.errors import InputError
from clickgate.logs import aggregates, batches, partitions, quarantine, report, stored_settings
from clickgate.logs.batches import Batch
from clickgate.logs.deliveries import Delivery
from clickgate.logs.intake import mending, parts, recognition
from clickgate.logs.intake.duplicates import SeenIds
from clickgate.logs.intake.good_rows import GoodRows
from clickgate.logs.intake.recognition import Recognised
from clickgate.logs.intake.writer import PartitionWriter
from clickgate.runtime.importing import large_imports
from clickgate.runtime.progress import say
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace

_IDENTITY = {"id", "kind", "source", "place", "head", "size", "origin", "created", "removals"}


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
) -> Batch:
    """What became of the file this time. What was removed stays out unless it was `asked` for by name.

    The caller holds the `ingest` lock.
    """
    if delivery.is_open_for_writing():
        raise UnfinishedError("a process has it open for writing")
    stamp, file = delivery.stamp(), recognition.recognise(delivery, kind)
    file = recognition.apart_from_its_twin(workspace, delivery, kind, file)
    earlier = batches.get(workspace, file.id)
    if earlier is not None and earlier.status == "stored":
        return _deliver_again(workspace, delivery, earlier, stamp, file)
    if earlier is not None and earlier.status == "removed" and not asked:
        return earlier.model_copy(update={"rows": 0, "duplicates": 0, "quarantined": 0, "checks": ()})
    forerunner = recognition.forerunner(workspace, delivery, kind, file)
    # A batch that comes back keeps the ids that its lines had, which later forms of its file share.
    origin = (
        earlier.origin
        if earlier and earlier.removals
        else forerunner and (forerunner.origin or forerunner.id)
    )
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
        removals=earlier.removals if earlier else (),
    )
    intake = _Intake(workspace, delivery, draft, export)
    if rewritten := parts.rewritten_batches(workspace, delivery):
        sign = f"Its Delta table has rewritten or deleted the files of the batches {', '.join(rewritten)}"
        if kind == partitions.LOG and workspace.config.columns.id is None:
            return intake.refuse(
                f"{sign}, and without columns.id their rows would count twice. "
                "Take them out with `clickgate remove`, then replay this batch."
            )
        say(f"Warning: {sign}. Rows that it deleted stay stored until you `clickgate remove` those.")
    if forerunner is not None and forerunner.status == "removed" and not asked:
        return intake.refuse(
            f"It begins with the lines of batch {forerunner.id}, which was removed. Take those out of the "
            "file, or replay this batch to store them after all."
        )
    return intake.run(stamp, file)


def replay(workspace: Workspace, original: Delivery, batch: Batch) -> Batch:
    """Read the file of a known batch again, and store what now passes and is not stored yet."""
    if batch.status == "stored":
        if batch.kind not in (partitions.LOG, partitions.FEEDBACK):
            raise InputError(
                "The rest of this side table is stored already; deliver its mended rows as a new file."
            )
        workspace = stored_settings.under(workspace, batch.settings, but=stored_settings.SPELLINGS)
    return _Intake(workspace, original, batch).run(
        original.stamp(), recognition.recognise(original, batch.kind)
    )


def _deliver_again(
    workspace: Workspace, delivery: Delivery, batch: Batch, stamp: str, file: Recognised
) -> Batch:
    if mended := mending.mend(workspace, delivery, batch):
        say(f"Wrote {mended:,} missing or damaged files of batch {batch.id} again.")
    if batch.incomplete:
        return _Intake(stored_settings.under(workspace, batch.settings), delivery, batch).run(stamp, file)
    again = {"source": delivery.address, "rows": 0, "duplicates": batch.rows + batch.duplicates, "checks": ()}
    return batch.model_copy(update=again)


class _Intake:
    def __init__(
        self, workspace: Workspace, delivery: Delivery, earlier: Batch, export: parts.Export | None = None
    ) -> None:
        self._workspace, self._delivery, self._earlier = workspace, delivery, earlier
        self._kind, self._export, self._new = earlier.kind, export, 0
        self._rows = GoodRows(workspace, delivery, earlier)
        self._tally = self._rows.tally
        has_ids = earlier.kind in (partitions.LOG, partitions.FEEDBACK)
        self._seen = SeenIds(workspace, earlier) if has_ids else None
        self._writer = PartitionWriter(workspace, earlier)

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
        try:
            for rows in self._rows:
                new = rows if self._seen is None else self._seen.new_rows(rows)
                self._new += new.height
                for frame in aggregates.spread(new, self._workspace.config.clicks.negative_rate):
                    self._writer.add(frame)
        except InputError as damage:
            return damage
        written = self._writer.finish()
        if self._seen is not None:
            self._tally.doubts.update(self._seen.conflicts(written))
        return None

    def _judge(self) -> Batch:
        with large_imports():  # of Great Expectations
            from clickgate.logs import checks

        workspace, tally, key = self._workspace, self._tally, f"profile/{self._kind}"
        before = workspace.ledger.record(key, checks.Profile) or checks.Profile()
        together = partial(self._export.checks, self._earlier, before) if self._export else None
        results = checks.run(tally, workspace.config, before, together)
        if failed := next((check for check in results if check.blocks and not check.passed), None):
            return self.refuse(f'The check "{failed.name}" failed: {failed.found}.', checks=results)
        good, new = tally.rows - tally.bad, self._new
        earlier = self._earlier
        unstored = earlier.quarantined + (earlier.duplicates if earlier.incomplete else 0)
        if earlier.status == "stored" and new > unstored:
            return self.refuse(
                "Its stored rows would count twice: they are cleared, or columns.id has changed."
            )
        rows = min(earlier.rows + new, good)
        settings = stored_settings.today(workspace.config, self._kind)
        batch = self._outcome(
            status="stored",
            rows=rows,
            duplicates=good - rows,
            quarantined=tally.bad,
            checks=results,
            settings=settings,
            overlaps=self._seen.overlaps if self._seen else (),
        )
        self._keep_evidence(batch)
        profile = checks.profile(tally, workspace.config, before)
        # From here on the files must stay: a commit that fails may have gone through all the same.
        written, self._writer.written = self._writer.written, []
        with workspace.ledger.transaction() as connection:
            partitions.commit(connection, written)
            batches.record(connection, batch)
            if earlier.status == "quarantined":
                stored_settings.keep(connection, self._kind, settings)
            put_record(connection, key, profile)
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
        identity = self._earlier.model_dump(include=_IDENTITY)
        report_path = f"reports/batches/{self._earlier.id}.html"
        return Batch(**identity, report=report_path, **facts)

    def _keep_evidence(self, batch: Batch) -> None:
        workspace, bad_rows = self._workspace, self._tally.bad_rows
        if batch.reason or batch.quarantined:
            quarantine.keep_original(workspace, batch.id, self._delivery)
        quarantine.keep_bad_rows(workspace, batch.id, bad_rows)
        workspace.files.write(str(batch.report), report.render(batch, bad_rows).encode())

"""Makes one batch of a source's rows: types them, drops duplicates, checks them, and stores or quarantines.

Partitions are written while the rows stream past. They count only once a single transaction has recorded
them, the batch, and how far the source has been read.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from clickgate.config import Config
from clickgate.errors import InputError
from clickgate.ingestion.checks import profiles, quarantine, report
from clickgate.ingestion.checks.good_rows import GoodRows
from clickgate.ingestion.checks.profiles import Profile
from clickgate.ingestion.duplicates.lines import AmbiguousError
from clickgate.ingestion.duplicates.seen_ids import SeenIds
from clickgate.ingestion.duplicates.superseding import Revision
from clickgate.ingestion.erasure import erasures, redacting
from clickgate.ingestion.intake import table_exports
from clickgate.ingestion.intake.ahead import PreparedBatch
from clickgate.ingestion.intake.new_rows import NewRows, write_new_rows
from clickgate.ingestion.intake.settling import settle
from clickgate.ingestion.intake.writer import PartitionWriter
from clickgate.ingestion.sources.row_source import RowSource
from clickgate.ingestion.stored import stored_settings
from clickgate.runtime.importing import large_imports
from clickgate.storage import batches, merging, partitions
from clickgate.storage.batches import Batch, Check
from clickgate.storage.ledger import Transaction
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage

_IDENTITY = {"id", "kind", "source", "place", "head", "size", "created", "values", "export", "same_as"}
_HISTORY = {"turn", "origin", "after_line", "removals", "readings", "start", "redacted"}


@dataclass(frozen=True)
class Replacement:
    """How a batch that is read afresh takes the place of the partitions that it has."""

    start: datetime | None
    """The time of the first row, in a log without times."""
    ignored: Callable[[Partition], bool]
    """True of the partitions that are not to be searched for duplicates."""
    retire: Callable[[Transaction], None]
    """Removes the old partitions, in the transaction that commits the new ones."""


class BatchIntake:
    """One attempt to store a batch. The caller holds the `ingest` lock."""

    def __init__(
        self,
        storage: Storage,
        config: Config,
        source: RowSource,
        earlier: Batch,
        *,
        joint_checks: Callable[[Batch, Profile], list[Check]] | None = None,
        objection: Callable[[], str | None] = lambda: None,
        outgoing: Collection[str] = (),
        replacing: Replacement | None = None,
        prepared: PreparedBatch | None = None,
        always_reports: bool = True,
    ) -> None:
        """`earlier` is the batch's record so far. That of a new batch has the status `quarantined`.

        `joint_checks` judges it together with the other parts of its export, and `objection` may give a
        further reason to refuse it. It takes over the rows that it shares with the `outgoing` batches.
        `prepared` is what a cluster's worker has done for it already. Without `always_reports`, only a
        batch with quarantined rows gets a report as a file.
        """
        self._storage, self._config, self._source = storage, config, source
        self._earlier, self._kind = earlier, earlier.kind
        self._joint_checks, self._objection, self._outgoing = joint_checks, objection, outgoing
        self._new, self._replacing, self._always_reports = NewRows(), replacing, always_reports
        self._rows = GoodRows(storage, config, source.chunks, earlier)
        self._prepared, self._tally = prepared, (prepared or self._rows).tally
        self._ignored = replacing.ignored if replacing else lambda _: False
        self._is_log = earlier.kind in (partitions.LOG, partitions.IMPRESSIONS)
        self._seen = None
        if partitions.has_ids(earlier.kind):
            self._seen = SeenIds(storage, config, earlier, ignored=self._ignored, own_only=self._is_log)
        start = replacing.start if replacing else table_exports.start(storage.ledger, earlier)
        self._writer = PartitionWriter(storage, config.columns, earlier, start)

    def run(self) -> Batch:
        """Store or quarantine the rows. The counts that it returns are those of this attempt alone."""
        try:
            damage, tally = self._write(), self._tally
            ends_broken = not damage and tally.last_broken_line == tally.last_line
            self._source.require_finished(tally.last_line if ends_broken else None)
            if damage:
                return self.refuse(f"It cannot be read: {damage}.", unreadable=True)
            return self._check_and_commit()
        except Exception:
            self._writer.discard()
            raise

    def _write(self) -> InputError | None:
        """Write the new rows to partitions. Returns the error if the source cannot be read to its end."""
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
            from clickgate.ingestion.checks import suite

        together = partial(self._joint_checks, self._earlier, before) if self._joint_checks else None
        return suite.run(self._tally, self._config, before, together)

    def _check_and_commit(self) -> Batch:
        tally = self._tally
        before = profiles.current(self._storage.ledger, self._kind)
        results = self._check(before)
        if failed := next((check for check in results if check.blocks and not check.passed), None):
            return self.refuse(f'The check "{failed.name}" failed: {failed.found}.', checks=results)
        if objection := self._objection():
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
            self._source.commit(connection)
        merging.repack(self._storage, revision.wrong)
        return batch.model_copy(
            update={"rows": new, "duplicates": good - new, "replaced": self._new.replaced}
        )

    def _settle_repeats(self) -> Revision:
        """Drop the rows that the log holds already, and return how the stored rows have to change."""
        if not self._is_log or (self._prepared and self._prepared.is_alone):
            return Revision()
        batch, written, count = self._earlier, self._writer.written, self._new.count
        settled = settle(
            self._storage, self._config, batch, written, count, ignored=self._ignored, outgoing=self._outgoing
        )
        if settled is None:
            return Revision()
        self._writer.discard()
        self._new, self._writer.written = settled.new, settled.written
        self._earlier = batch.model_copy(update={"start": batch.start or settled.start})
        return settled.revision

    def refuse(self, reason: str, **facts: Any) -> Batch:
        """Quarantine the batch whole. `facts` are further fields of its record."""
        self._writer.discard()
        batch = self._outcome(status="quarantined", quarantined=self._tally.rows, reason=reason, **facts)
        if self._earlier.status == "stored":
            # A failed replay must not overwrite the record of the rows that are stored.
            return batch.model_copy(update={"report": None})
        self._keep_evidence(batch)
        with self._storage.ledger.transaction() as connection:
            batches.record(connection, batch)
            self._source.commit(connection)
        return batch

    def _outcome(self, **facts: Any) -> Batch:
        identity = self._earlier.model_dump(include=_IDENTITY | _HISTORY)
        has_report = self._always_reports or facts["quarantined"] or self._earlier.report
        report_path = f"reports/batches/{self._earlier.id}.html" if has_report else None
        return Batch(**identity, report=report_path, **facts)

    def _keep_evidence(self, batch: Batch) -> None:
        erased = erasures.erased(self._storage.ledger)
        bad_rows = self._source.placed(redacting.bad_rows_without(self._tally.bad_rows, erased))
        if batch.reason or batch.quarantined:
            self._source.keep_original(batch)
        if batch.report:
            quarantine.keep_bad_rows(self._storage.files, batch.id, bad_rows)
            self._storage.files.write(batch.report, report.render(batch, bad_rows).encode())

"""One file's way in: read, type, de-duplicate, check, and then store or quarantine in one transaction."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from clickgate.config.schema import ID
from clickgate.errors import InputError
from clickgate.logs import batches, formats, partitions, quarantine, report
from clickgate.logs.batches import Batch
from clickgate.logs.deliveries import Delivery, StillBeingWrittenError
from clickgate.logs.duplicates import SeenIds
from clickgate.logs.formats.chunks import LINE, MARKS, REASON, Request
from clickgate.logs.rows import Roles, RowTyper
from clickgate.logs.tally import Tally
from clickgate.logs.writer import PartitionWriter
from clickgate.storage.ledger import put_record
from clickgate.workspace import Workspace


@dataclass(frozen=True)
class Target:
    """What a file is stored as."""

    kind: str
    roles: Roles


def take(workspace: Workspace, delivery: Delivery, target: Target) -> Batch:
    """What became of the file this time. The caller holds the `ingest` lock."""
    stamp, damage = delivery.stamp(), None
    try:
        digest = delivery.digest()
    except InputError as error:
        digest, damage = delivery.packed_digest(), error
    batch_id = hashlib.sha256(f"{target.kind} {digest}".encode()).hexdigest()[:16]
    earlier = batches.get(workspace, batch_id)
    if earlier is not None and earlier.status == "stored":
        again = {"source": delivery.address, "rows": 0, "duplicates": earlier.rows + earlier.duplicates}
        return earlier.model_copy(update={**again, "checks": ()})
    return _Intake(workspace, delivery, target, batch_id, stamp).run(damage)


class _Intake:
    def __init__(
        self, workspace: Workspace, delivery: Delivery, target: Target, batch_id: str, stamp: str
    ) -> None:
        self._workspace, self._delivery, self._target = workspace, delivery, target
        self._id, self._stamp = batch_id, stamp
        self._tally = Tally(target.roles)
        self._writer = PartitionWriter(workspace, target.kind, batch_id)

    def run(self, damage: InputError | None) -> Batch:
        try:
            if damage is None:
                try:
                    self._write()
                except InputError as error:
                    damage = error
            if self._delivery.stamp() != self._stamp:
                raise StillBeingWrittenError(self._delivery.address)
            return self._refuse(f"It cannot be read: {damage}.", unreadable=True) if damage else self._judge()
        except Exception:
            self._writer.discard()
            raise

    def _write(self) -> None:
        stored = partitions.stored(self._workspace, partitions.LOG)
        seen = SeenIds(self._workspace, stored, self._workspace.config.source.duplicate_window)
        is_log = self._target.kind == partitions.LOG
        for rows in self._good_rows():
            if is_log and self._target.roles.id is None:
                rows = rows.with_columns(pl.format(f"{self._id}-{{}}", LINE).alias(ID))
            elif is_log:
                rows = seen.new_rows(rows)
            self._writer.add(rows.drop(MARKS))
        self._writer.finish()

    def _good_rows(self) -> Iterator[pl.DataFrame]:
        config, roles = self._workspace.config, self._target.roles
        typer = RowTyper(roles, config, config.log_schema)
        settings = config.source
        if self._target.kind != partitions.LOG:
            settings = settings.model_copy(update={"header": None, "format": None, "separator": None})
        for chunk in formats.read(self._delivery, Request(settings, roles.names)):
            typed = typer(chunk)
            self._tally.add(chunk, typed)
            if not self._tally.absent:
                yield typed.filter(pl.col(REASON).is_null())

    def _judge(self) -> Batch:
        from clickgate.logs import checks  # Great Expectations takes seconds to import.

        workspace, tally, key = self._workspace, self._tally, f"profile/{self._target.kind}"
        before = workspace.ledger.record(key, checks.Profile) or checks.Profile()
        results = checks.run(tally, workspace.config, before)
        if failed := next((check for check in results if check.blocks and not check.passed), None):
            return self._refuse(f'The check "{failed.name}" failed: {failed.found}.', checks=results)
        rows = sum(partition.rows for partition in self._writer.written)
        duplicates = tally.rows - tally.bad - rows
        batch = self._reported(
            "stored", rows=rows, duplicates=duplicates, quarantined=tally.bad, checks=results
        )
        profile = checks.profile(tally, workspace.config)
        written, self._writer.written = (
            self._writer.written,
            [],
        )  # If the commit's fate is unknown, keep them.
        with workspace.ledger.transaction() as connection:
            partitions.commit(connection, written)
            batches.record(connection, batch)
            if profile is not None:
                put_record(connection, key, profile)
        return batch

    def _refuse(self, reason: str, **facts: Any) -> Batch:
        self._writer.discard()
        quarantine.keep_original(self._workspace, self._id, self._delivery)
        batch = self._reported("quarantined", quarantined=self._tally.rows, reason=reason, **facts)
        with self._workspace.ledger.transaction() as connection:
            batches.record(connection, batch)
        return batch

    def _reported(self, status: Any, **facts: Any) -> Batch:
        workspace, path = self._workspace, f"reports/batches/{self._id}.html"
        batch = Batch(
            id=self._id,
            kind=self._target.kind,
            source=self._delivery.address,
            status=status,
            created=workspace.now(),
            report=path,
            **facts,
        )
        quarantine.keep_bad_rows(workspace, self._id, self._tally.bad_rows)
        workspace.files.write(path, report.render(batch, self._tally.bad_rows).encode())
        return batch

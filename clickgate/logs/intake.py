"""One file's way in: read, type, de-duplicate, check, and then store or quarantine in one transaction."""

import hashlib
from collections.abc import Iterator
from typing import Any

import polars as pl

from clickgate.config.schema import ID, LABEL, TIME
from clickgate.errors import InputError
from clickgate.logs import batches, formats, partitions, quarantine, report
from clickgate.logs.batches import Batch
from clickgate.logs.deliveries import Content, Delivery
from clickgate.logs.duplicates import CLICKED, SeenIds
from clickgate.logs.formats.chunks import LINE, MARKS, REASON, Request, own_columns
from clickgate.logs.rows import Roles, RowTyper
from clickgate.logs.tally import Tally
from clickgate.logs.writer import PartitionWriter
from clickgate.runtime.importing import large_imports
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace


class UnfinishedError(Exception):
    """Nothing is wrong with the file that waiting will not mend, so nothing about it is recorded."""

    def __init__(self, sign: str) -> None:
        super().__init__(
            f"is still being written: {sign}. Nothing of it was stored; ingest it once it is whole."
        )


def store_or_quarantine(workspace: Workspace, delivery: Delivery, kind: str) -> Batch:
    """What became of the file this time. The caller holds the `ingest` lock."""
    if delivery.is_open_for_writing():
        raise UnfinishedError("a process has it open for writing")
    stamp, forerunners = delivery.stamp(), batches.stored_from(workspace, delivery.address, kind)
    latest = max(forerunners, key=lambda batch: (batch.created, batch.size), default=None)
    content, damage = _content(delivery, latest.size if latest else 0)
    batch_id = _batch_id(kind, content.digest)
    earlier = batches.get(workspace, batch_id)
    if earlier is not None and earlier.status == "stored":
        again = {"source": delivery.address, "rows": 0, "duplicates": earlier.rows + earlier.duplicates}
        return earlier.model_copy(update={**again, "checks": ()})
    origin = None
    if latest and content.prefix_digest and _batch_id(kind, content.prefix_digest) == latest.id:
        origin = latest.origin or latest.id
    draft = Batch(
        id=batch_id,
        kind=kind,
        source=delivery.address,
        status="quarantined",
        created=workspace.now(),
        size=content.size,
        origin=origin,
    )
    return _Intake(workspace, delivery, draft).run(stamp, content, damage)


def replay(workspace: Workspace, original: Delivery, batch: Batch) -> Batch:
    """Read the kept copy of a batch that was quarantined in whole or in part, and store what now passes."""
    if batch.status == "stored" and batch.kind not in (partitions.LOG, partitions.FEEDBACK):
        raise InputError(
            "The rest of this side table is stored already; deliver its mended rows as a new file."
        )
    return _Intake(workspace, original, batch).run(original.stamp(), *_content(original, 0))


def _content(delivery: Delivery, prefix_bytes: int) -> tuple[Content, InputError | None]:
    try:
        return delivery.content(prefix_bytes), None
    except InputError as error:
        return delivery.packed_content(), error


def _batch_id(kind: str, digest: str) -> str:
    return hashlib.sha256(f"{kind} {digest}".encode()).hexdigest()[:16]


class _Intake:
    def __init__(self, workspace: Workspace, delivery: Delivery, earlier: Batch) -> None:
        self._workspace, self._delivery, self._earlier = workspace, delivery, earlier
        self._kind = earlier.kind
        self._tally = Tally(self._roles([]))
        self._writer = PartitionWriter(workspace, earlier.kind, earlier.id)

    def run(self, stamp: str, content: Content, damage: InputError | None) -> Batch:
        try:
            damage = damage or self._write()
            if self._delivery.stamp() != stamp:
                raise UnfinishedError("it changed while it was read")
            if damage:
                return self._refuse(f"It cannot be read: {damage}.", unreadable=True)
            if not content.is_closed and self._tally.last_broken_line == self._tally.last_line:
                raise UnfinishedError(
                    f"it stops in the middle of line {self._tally.last_line:,} "
                    "(if that really is its end, add a line break)"
                )
            return self._judge()
        except Exception:
            self._writer.discard()
            raise

    def _roles(self, columns: list[str]) -> Roles:
        schema = self._workspace.config.log_schema
        if self._kind == partitions.LOG:
            return Roles.of_log(schema)
        if self._kind == partitions.FEEDBACK:
            return Roles.of_clicks(schema, columns)
        for name in schema.entities:
            if partitions.side_table(name) == self._kind:
                return Roles.of_side_table(schema, name)
        raise InputError(f"clickgate.yaml no longer declares the entity of batch {self._earlier.id}.")

    def _write(self) -> InputError | None:
        seen = self._seen_ids()
        try:
            for rows in self._good_rows():
                self._writer.add(rows if seen is None else seen.new_rows(rows))
        except InputError as damage:
            return damage
        self._writer.finish()
        return None

    def _seen_ids(self) -> SeenIds | None:
        """None where every row is new for certain."""
        workspace, batch = self._workspace, self._earlier
        if self._kind not in (partitions.LOG, partitions.FEEDBACK):
            return None
        stored = partitions.stored(workspace, self._kind)
        if self._tally.roles.id is None:
            origin = batch.origin or batch.id
            forerunners = batches.stored_from(workspace, batch.source, self._kind)
            kin = {other.id for other in forerunners if origin in (other.id, other.origin)}
            stored = [partition for partition in stored if partition.batch in kin]
            if not stored:
                return None
        return SeenIds(workspace, stored, workspace.config.source.duplicate_window)

    def _good_rows(self) -> Iterator[pl.DataFrame]:
        config, tally, typer = self._workspace.config, self._tally, None
        settings = config.source
        if self._kind != partitions.LOG:
            settings = settings.model_copy(update={"header": None, "format": None, "separator": None})
        request = Request(settings, tally.roles.names, sparse=config.columns.sparse)
        for chunk in formats.read(self._delivery, request):
            if typer is None:
                tally.roles = self._roles(own_columns(chunk.rows))
                typer = RowTyper(tally.roles, config, config.log_schema)
            # In JSON Lines a later row may yet bring a column, so the schema is checked only at the end.
            absent = [name for name in tally.roles.required if name not in chunk.rows.columns]
            typed = typer(chunk.rows.with_columns(pl.lit(None, pl.String).alias(name) for name in absent))
            tally.add(chunk, typed)
            yield self._as_stored(typed.filter(pl.col(REASON).is_null()))

    def _as_stored(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self._kind == partitions.FEEDBACK:
            clicked = pl.col(LABEL) == 1 if LABEL in rows.columns else pl.lit(True)
            rows = rows.select(ID, *({TIME} & set(rows.columns)), clicked.alias(CLICKED))
        elif self._kind == partitions.LOG and ID not in rows.columns:
            origin = self._earlier.origin or self._earlier.id
            rows = rows.with_columns(pl.format(f"{origin}-{{}}", LINE).alias(ID))
        return rows.drop(MARKS, strict=False)

    def _judge(self) -> Batch:
        with large_imports():  # of Great Expectations
            from clickgate.logs import checks

        workspace, tally, key = self._workspace, self._tally, f"profile/{self._kind}"
        before = workspace.ledger.record(key, checks.Profile) or checks.Profile()
        results = checks.run(tally, workspace.config, before)
        if failed := next((check for check in results if check.blocks and not check.passed), None):
            return self._refuse(f'The check "{failed.name}" failed: {failed.found}.', checks=results)
        good, new = tally.rows - tally.bad, sum(partition.rows for partition in self._writer.written)
        if self._earlier.status == "stored" and new > self._earlier.quarantined:
            return self._refuse(
                "Its stored rows would count twice: they are cleared, or columns.id has changed."
            )
        rows = min(self._earlier.rows + new, good)
        batch = self._outcome(
            status="stored", rows=rows, duplicates=good - rows, quarantined=tally.bad, checks=results
        )
        self._keep_evidence(batch)
        profile = checks.profile(tally, workspace.config)
        # From here on the files must stay: a commit that fails may have gone through all the same.
        written, self._writer.written = self._writer.written, []
        with workspace.ledger.transaction() as connection:
            partitions.commit(connection, written)
            batches.record(connection, batch)
            if profile is not None:
                put_record(connection, key, profile)
        return batch.model_copy(update={"rows": new, "duplicates": good - new})

    def _refuse(self, reason: str, **facts: Any) -> Batch:
        self._writer.discard()
        batch = self._outcome(status="quarantined", quarantined=self._tally.rows, reason=reason, **facts)
        if self._earlier.status == "stored":
            return batch.model_copy(
                update={"report": None}
            )  # A failed replay leaves the stored rows' record.
        self._keep_evidence(batch)
        with self._workspace.ledger.transaction() as connection:
            batches.record(connection, batch)
        return batch

    def _outcome(self, **facts: Any) -> Batch:
        identity = self._earlier.model_dump(include={"id", "kind", "source", "size", "origin"})
        report_path = f"reports/batches/{self._earlier.id}.html"
        return Batch(**identity, created=self._workspace.now(), report=report_path, **facts)

    def _keep_evidence(self, batch: Batch) -> None:
        workspace, bad_rows = self._workspace, self._tally.bad_rows
        if batch.reason or batch.quarantined:
            quarantine.keep_original(workspace, batch.id, self._delivery)
        quarantine.keep_bad_rows(workspace, batch.id, bad_rows)
        workspace.files.write(str(batch.report), report.render(batch, bad_rows).encode())

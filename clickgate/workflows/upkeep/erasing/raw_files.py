"""Takes erased values out of a workspace's raw files: those in quarantine, and in its own folder."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl
from fsspec.implementations.local import LocalFileSystem

from clickgate.errors import InputError
from clickgate.ingestion.checks import quarantine, report
from clickgate.ingestion.erasure import redacting
from clickgate.ingestion.erasure.erasures import Erased
from clickgate.ingestion.erasure.masking import masked
from clickgate.ingestion.files import deliveries, incoming, recognition
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.ingestion.formats.parquet import is_parquet
from clickgate.ingestion.storing import kind_in_source_folder
from clickgate.storage import batches
from clickgate.storage.batches import Batch, Redacted
from clickgate.storage.files import whole_file
from clickgate.workflows.workspace import Workspace


def clean_quarantine(workspace: Workspace, erased: Erased) -> None:
    """Clean the quarantined files, their bad rows and their reports. Hold the `ingest` lock."""
    for batch in batches.recent(workspace.ledger):
        if batch.reason or batch.quarantined:
            _clean_kept_file(workspace, batch, erased)
            bad_rows = quarantine.bad_rows(workspace.files, batch)
            if (kept := redacting.bad_rows_without(bad_rows, erased)).height < bad_rows.height:
                quarantine.keep_bad_rows(workspace.files, batch.id, kept)
        may_quote = batch.reason or batch.quarantined or batch.warnings
        if may_quote and batch.report and workspace.files.exists(batch.report):
            page = report.render(batch, quarantine.bad_rows(workspace.files, batch))
            workspace.files.write(batch.report, page.encode())
            workspace.files.forget_copy(batch.report)


def clean_source_folder(workspace: Workspace, erased: Erased) -> list[str]:
    """Clean the source folder if it is inside the workspace. Return the files that could not be."""
    folder, left = Path(incoming.source_folder(workspace.storage, workspace.config.source)), []
    if "://" in workspace.config.source.folder or not folder.resolve().is_relative_to(workspace.root):
        return []
    unpulled = {
        delivery.address
        for _, delivery in incoming.new_files(workspace.storage, workspace.config.source, [], lambda _: False)
    }
    for inside, delivery, _ in list(deliveries.in_folder(str(folder), [])):
        if not Path(delivery.path).resolve().is_relative_to(workspace.root):
            continue
        try:
            kind = kind_in_source_folder(workspace.config, inside)
            _clean_delivered_file(
                workspace, delivery, kind, erased, is_pulled=delivery.address not in unpulled
            )
        except (*redacting.UNSEARCHABLE, PermissionError):
            left.append(masked(delivery.address, erased))
    return left


def _clean_kept_file(workspace: Workspace, batch: Batch, erased: Erased) -> None:
    """Clean a batch's file in quarantine. Delete one that cannot be searched, such as a damaged archive."""
    if not workspace.files.exists(path := f"{batch.folder}/original"):
        return
    kept = quarantine.original(workspace.files, batch)
    if batch.source == batches.SERVED:
        workspace.files.write_frame(path, erased.without(pl.read_parquet(kept.path, glob=False)))
    else:
        with redacting.without_erased(kept, batch, workspace.config, erased) as clean:
            if clean is None:
                workspace.files.remove(path)
            elif clean != kept:
                _note_redaction(workspace, [batch], kept, Path(clean.path))
                workspace.files.upload(Path(clean.path), path)
    workspace.files.forget_copy(path)


def _clean_delivered_file(
    workspace: Workspace, delivery: Delivery, kind: str, erased: Erased, *, is_pulled: bool
) -> None:
    place = recognition.place(workspace.storage, delivery.address)
    came_from_it = batches.newest(workspace.ledger, place=place)
    refused = not is_pulled or any(batch.reason for batch in came_from_it[:1])
    file = redacting.RawFile(delivery, workspace.config, kind)
    if not (changes := file.changes_for(erased, refused=refused)):
        return
    if delivery.table or delivery.is_open_for_writing():
        raise InputError("it belongs to a Delta table, or is being written")
    with whole_file(Path(delivery.path)) as scratch:
        file.copier.write(changes, scratch, delivery.path)
        shutil.copymode(delivery.path, scratch)
        _note_redaction(workspace, came_from_it, delivery, scratch)
        if is_pulled:
            incoming.mark_pulled(
                workspace.storage, delivery.address, replace(delivery, path=str(scratch)).stamp()
            )


def _note_redaction(workspace: Workspace, some: Sequence[Batch], before: Delivery, after: Path) -> None:
    """Record the cleaned file's digest, so that it is still recognised if a batch must be read again."""
    copy = Delivery(LocalFileSystem(), str(after))
    for batch in (batch for batch in some if recognition.begins_with(before, batch)):
        # Text keeps its length, so each batch that a growing file has been is still a start of it.
        size = copy.content().size if is_parquet(copy) else batch.size
        redacted = Redacted(size=size, digest=str(copy.content(size).prefix_digest))
        with workspace.ledger.transaction() as connection:
            batches.record(connection, batch.model_copy(update={"redacted": redacted}))

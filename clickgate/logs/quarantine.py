"""What was not stored is kept: bad rows with their lines and reasons, and the file itself."""

import tempfile
from pathlib import Path

import polars as pl
from fsspec.implementations.local import LocalFileSystem

from clickgate.errors import InputError
from clickgate.logs import batches
from clickgate.logs.batches import Batch, quarantine_folder
from clickgate.logs.deliveries import Delivery
from clickgate.storage.workspace import Workspace

NO_BAD_ROWS = pl.DataFrame(schema={"line": pl.Int64, "reason": pl.String, "text": pl.String})


def keep_original(workspace: Workspace, batch_id: str, delivery: Delivery) -> None:
    path = f"{quarantine_folder(batch_id)}/original"
    if workspace.files.exists(path):
        return
    if delivery.is_local:
        workspace.files.upload(Path(delivery.path), path)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "original"
        delivery.system.get_file(delivery.path, str(copy))
        workspace.files.upload(copy, path)


def keep_bad_rows(workspace: Workspace, batch_id: str, rows: pl.DataFrame) -> None:
    path = f"{quarantine_folder(batch_id)}/bad_rows.parquet"
    workspace.files.remove(path)
    if rows.height:
        workspace.files.write_frame(path, rows)


def find(workspace: Workspace, batch_id: str) -> Batch:
    batch = batches.get(workspace, batch_id)
    if batch is None:
        raise InputError(f"There is no batch {batch_id!r}; `clickgate quarantine` lists them.")
    return batch


def bad_rows(workspace: Workspace, batch: Batch) -> pl.DataFrame:
    """`line`, `reason` and `text`."""
    path = f"{batch.folder}/bad_rows.parquet"
    return pl.read_parquet(workspace.files.read(path)) if workspace.files.exists(path) else NO_BAD_ROWS


def original(workspace: Workspace, batch: Batch) -> Delivery:
    path = f"{batch.folder}/original"
    if not workspace.files.exists(path):
        why = (
            "retention or an erasure has cleared it"
            if batch.reason or batch.quarantined
            else "none of it was quarantined"
        )
        raise InputError(f"Batch {batch.id} cannot be replayed: {why}.")
    return Delivery(
        LocalFileSystem(), str(workspace.files.local(path)), copy_of=batch.source, values=batch.values
    )

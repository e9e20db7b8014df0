"""Keeps what was not stored: the bad rows with their lines and reasons, and the file itself."""

import tempfile
from pathlib import Path

import polars as pl
from fsspec.implementations.local import LocalFileSystem

from clickgate.errors import InputError
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.storage import batches
from clickgate.storage.batches import Batch, quarantine_folder
from clickgate.storage.files import Files
from clickgate.storage.ledger import Ledger

NO_BAD_ROWS = pl.DataFrame(schema={"line": pl.Int64, "reason": pl.String, "text": pl.String})


def keep_original(files: Files, batch_id: str, delivery: Delivery) -> None:
    path = f"{quarantine_folder(batch_id)}/original"
    if files.exists(path):
        return
    if delivery.is_local:
        files.upload(Path(delivery.path), path)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "original"
        delivery.system.get_file(delivery.path, str(copy))
        files.upload(copy, path)


def keep_bad_rows(files: Files, batch_id: str, rows: pl.DataFrame) -> None:
    path = f"{quarantine_folder(batch_id)}/bad_rows.parquet"
    files.remove(path)
    if rows.height:
        files.write_frame(path, rows)


def find(ledger: Ledger, batch_id: str) -> Batch:
    batch = batches.get(ledger, batch_id)
    if batch is None:
        raise InputError(f"There is no batch {batch_id!r}; `clickgate quarantine` lists them.")
    return batch


def bad_rows(files: Files, batch: Batch) -> pl.DataFrame:
    """The `line`, `reason` and `text` of the batch's bad rows."""
    path = f"{batch.folder}/bad_rows.parquet"
    return pl.read_parquet(files.read(path)) if files.exists(path) else NO_BAD_ROWS


def original(files: Files, batch: Batch) -> Delivery:
    path = f"{batch.folder}/original"
    if not files.exists(path):
        why = (
            "retention or an erasure has cleared it"
            if batch.reason or batch.quarantined
            else "none of it was quarantined"
        )
        raise InputError(f"Batch {batch.id} cannot be replayed: {why}.")
    return Delivery(LocalFileSystem(), str(files.local(path)), copy_of=batch.source, values=batch.values)

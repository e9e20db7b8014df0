"""What was not stored is kept: bad rows with their lines and reasons, and the file itself."""

import tempfile
from pathlib import Path

import polars as pl

from clickgate.logs.batches import quarantine_folder
from clickgate.logs.deliveries import Delivery
from clickgate.workspace import Workspace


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

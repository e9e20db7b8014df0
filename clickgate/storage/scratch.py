"""Folders in the file store through which one step hands files to a cluster's workers."""

import io
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from clickgate.storage import disposal
from clickgate.storage.files import Files
from clickgate.storage.stores import Storage

if TYPE_CHECKING:
    import polars as pl

_LONGEST_USE = timedelta(days=7)


@contextmanager
def folder(storage: Storage) -> Iterator[str]:
    """Yield a folder that lasts as long as the block. If the process is killed, `clean` deletes it later."""
    path = f"scratch/{uuid.uuid4().hex}"
    with storage.ledger.transaction(routine=True) as connection:
        disposal.schedule(connection, [path], "scratch", not_before=storage.now() + _LONGEST_USE)
    try:
        yield path
    finally:
        storage.files.remove(path)
        with storage.ledger.transaction(routine=True) as connection:
            disposal.cancel(connection, [path])


def upload(files: Files, source: Path, path: str) -> None:
    """Copy the files that lie directly in the folder `source` to `path` in the store."""
    for file in filter(Path.is_file, source.iterdir()):
        files.upload(file, f"{path}/{file.name}")


def fetch(files: Files, path: str) -> Path:
    """What `upload` put at `path`, as a folder on this machine."""
    return [files.local(file) for file in files.find(path)][-1].parent


def as_parquet(frame: "pl.DataFrame") -> bytes:
    """The frame as Parquet that is quick to write and to read, and not small, since it is not kept."""
    frame.write_parquet(content := io.BytesIO(), compression="lz4", statistics=False)
    return content.getvalue()

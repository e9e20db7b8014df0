"""Keeps a copy of a step's checkpoints in the file store, since a lost pod or node takes its disk with it."""

import logging
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)

COPY_SECONDS = 5.0
_FOLDER = "checkpoints"


def folder_of(storage: Storage, name: str) -> Path:
    """The folder on this machine for a run's checkpoints. It outlives a killed run, so the rerun resumes."""
    return storage.state(_FOLDER) / name


def name_of(storage: Storage, folder: Path) -> str:
    return folder.relative_to(storage.state(_FOLDER)).as_posix()


@contextmanager
def mirrored(storage: Storage, name: str) -> Iterator[Path]:
    """Yield the checkpoints' folder of that name, filled from the store and copied back as it changes."""
    local, copied, over = storage.state(_FOLDER), {}, threading.Event()
    for path in storage.files.find(f"{_FOLDER}/{name}"):
        target = local.parent / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(storage.files.read(path))
        copied[target] = target.stat().st_mtime_ns

    def keep_copying() -> None:
        while not over.wait(COPY_SECONDS):
            try:
                for file in local.rglob("*.safetensors"):
                    if (changed := file.stat().st_mtime_ns) != copied.get(file):
                        storage.files.upload(file, file.relative_to(local.parent).as_posix())
                        copied[file] = changed
            except Exception as error:  # Training is worth more than its checkpoint.
                logger.warning(f"Warning: a checkpoint was not copied to the file store: {error}")

    copier = threading.Thread(target=keep_copying, daemon=True)
    copier.start()
    try:
        yield folder_of(storage, name)
    finally:
        over.set()
        copier.join()


def forget(storage: Storage) -> None:
    """Delete all checkpoints. Once a version is registered, no earlier run will be resumed."""
    shutil.rmtree(storage.state(_FOLDER))
    storage.files.remove(_FOLDER)

"""Deletes the working copies that may hold erased rows. All are made again when they are needed."""

import shutil

from clickgate.ingestion.erasure import erasures
from clickgate.storage import disposal
from clickgate.storage.files import whole_file
from clickgate.storage.stores import Storage

_IN_THE_STORE = ("runs", "scratch", "checkpoints")
_ON_A_MACHINE = (
    "checkpoints",
    "compare",
    "evidently-arriving",
    "evidently-scratch",
    "joining",
    "kubeflow",
    "out",
)


def clear_store(storage: Storage) -> None:
    """Delete the store's working copies, and every file that waits for deletion. Hold every writer's lock."""
    disposal.make_all_due(storage.ledger)
    disposal.delete_due(storage)
    for folder in _IN_THE_STORE:
        storage.files.remove(folder)


def clear_machine(storage: Storage) -> None:
    for name in _ON_A_MACHINE:
        shutil.rmtree(storage.root / "state" / name, ignore_errors=True)
    for path in storage.files.copies(""):
        # A partition, or a piece of a feature table, never changes under its name, and may be in use.
        if not (path.startswith(("partitions/", "features/")) and storage.files.exists(path)):
            storage.files.forget_copy(path)


def follow_other_machines(storage: Storage) -> None:
    """Clear this machine once after each erasure, wherever that was carried out."""
    if not storage.has_shared_files:
        return
    note, finished = storage.root / "state" / "erasures", str(erasures.count(storage.ledger, finished=True))
    if finished != (note.read_text() if note.exists() else "0"):
        clear_machine(storage)
        with whole_file(note) as scratch:
            scratch.write_text(finished)

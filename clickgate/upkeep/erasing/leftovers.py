"""Deletes the working copies that may hold erased rows. All are made again when they are needed."""

import shutil

from clickgate.logs import erasures
from clickgate.storage import disposal, tables
from clickgate.storage.files import whole_file
from clickgate.storage.workspace import Workspace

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


def clear_store(workspace: Workspace) -> None:
    """Also the files that wait to be deleted, however long they were to wait. Hold every writer's lock."""
    with workspace.ledger.transaction(routine=True) as connection:
        connection.execute(tables.disposable.update().values(not_before=None))
    disposal.delete_due(workspace)
    for folder in _IN_THE_STORE:
        workspace.files.remove(folder)


def clear_machine(workspace: Workspace) -> None:
    for name in _ON_A_MACHINE:
        shutil.rmtree(workspace.root / "state" / name, ignore_errors=True)
    for path in workspace.files.copies(""):
        # A partition, or a piece of a feature table, never changes under its name, and may be in use.
        if not (path.startswith(("partitions/", "features/")) and workspace.files.exists(path)):
            workspace.files.forget_copy(path)


def follow_other_machines(workspace: Workspace) -> None:
    """Clear this machine once after each erasure, wherever that was carried out."""
    if not workspace.has_shared_files:
        return
    note, finished = workspace.root / "state" / "erasures", str(erasures.count(workspace, finished=True))
    if finished != (note.read_text() if note.exists() else "0"):
        clear_machine(workspace)
        with whole_file(note) as scratch:
            scratch.write_text(finished)

"""Keeps a copy of a step's checkpoints in the file store, since a lost pod or node takes its disk with it."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clickgate.runtime.progress import say
from clickgate.storage.workspace import Workspace

COPY_SECONDS = 5.0
_FOLDER = "checkpoints"


def folder_of(workspace: Workspace, name: str) -> Path:
    """It outlives a killed run, so the rerun resumes."""
    return workspace.state(_FOLDER) / name


def name_of(workspace: Workspace, folder: Path) -> str:
    return folder.relative_to(workspace.state(_FOLDER)).as_posix()


@contextmanager
def mirrored(workspace: Workspace, name: str) -> Iterator[Path]:
    """Yield the folder of that name, filled from the store."""
    local, copied, over = workspace.state(_FOLDER), {}, threading.Event()
    for path in workspace.files.find(f"{_FOLDER}/{name}"):
        target = local.parent / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(workspace.files.read(path))
        copied[target] = target.stat().st_mtime_ns

    def keep_copying() -> None:
        while not over.wait(COPY_SECONDS):
            try:
                for file in local.rglob("*.safetensors"):
                    if (changed := file.stat().st_mtime_ns) != copied.get(file):
                        workspace.files.upload(file, file.relative_to(local.parent).as_posix())
                        copied[file] = changed
            except Exception as error:  # Training is worth more than its checkpoint.
                say(f"Warning: a checkpoint was not copied to the file store: {error}")

    copier = threading.Thread(target=keep_copying, daemon=True)
    copier.start()
    try:
        yield folder_of(workspace, name)
    finally:
        over.set()
        copier.join()


def forget(workspace: Workspace) -> None:
    """Once a version is registered, no earlier run will be resumed."""
    shutil.rmtree(workspace.state(_FOLDER))
    workspace.files.remove(_FOLDER)

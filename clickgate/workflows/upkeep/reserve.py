"""Sets a little disk space aside, without which `clean` could not even open the ledger on a full disk."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from clickgate.storage.files import whole_file
from clickgate.workflows.workspace import Workspace

BYTES = 2 << 20


def keep(workspace: Workspace) -> None:
    """Set the space aside, unless it is already or the disk is too full for that."""
    if not _path(workspace).exists() and _free(workspace) > 2 * BYTES:
        with suppress(OSError), whole_file(_path(workspace)) as scratch:
            scratch.write_bytes(bytes(BYTES))


@contextmanager
def at_hand(workspace: Workspace) -> Iterator[None]:
    """Free the reserved space during the block if the disk is full, and set it aside again afterwards."""
    if _free(workspace) < BYTES:
        _path(workspace).unlink(missing_ok=True)
    try:
        yield
    finally:
        keep(workspace)


def _free(workspace: Workspace) -> int:
    return shutil.disk_usage(workspace.root).free


def _path(workspace: Workspace) -> Path:
    return workspace.root / "state" / "reserve"

"""Keeps Airflow's workers on other machines from each using stores of their own.

A task cannot tell where it runs from Airflow's settings: a Kubernetes pod is told that the executor is the
local one. So Airflow's DAG processor, which knows the real executor, marks the workspace's folder if tasks
run beside it. A task may use stores inside the folder only where it finds that mark.
"""

from contextlib import suppress
from pathlib import Path

from clickgate.config.addresses import address_in, is_shared
from clickgate.errors import InputError
from clickgate.storage.files import whole_file
from clickgate.workflows.workspace import Workspace

_MARK = "state/tasks-run-here"


def mark(root: Path, *, tasks_run_here: bool) -> None:
    if tasks_run_here == _is_marked(root):
        return
    with suppress(OSError):  # a read-only folder cannot hold stores either
        if tasks_run_here:
            with whole_file(root / _MARK) as scratch:
                scratch.write_text(_identity(root))
        else:
            (root / _MARK).unlink()


def require_stores_that_tasks_share(root: Path) -> None:
    """Raise unless every task reaches the same stores. It opens none of them, so it creates none."""
    workspace = Workspace.open(root)
    config = workspace.config
    if config.airflow.shared_folder or _is_marked(workspace.root):
        return
    who = "Airflow's tasks do not run beside its DAG processor, so its other workers"
    way_out = " If every worker mounts this very folder, set airflow.shared_folder to true."
    try:
        workspace.storage.require_shared_stores(who)
    except InputError as error:
        raise InputError(f"{error}{way_out}") from None
    if config.log_schema.store_fields and not config.stores.online:
        raise InputError(f"{who} cannot see this folder's online store. Set stores.online.{way_out}")
    source = address_in(config.source.folder, "source.folder")
    if config.schedules.ingest and not is_shared(source):
        raise InputError(f"{who} cannot see {source} in this folder. Change source.folder.{way_out}")


def _is_marked(root: Path) -> bool:
    path = root / _MARK
    return path.is_file() and path.read_text() == _identity(root)


def _identity(root: Path) -> str:
    """The folder's inode, so that the mark does not hold for a copy, such as one in a worker's image."""
    return str(root.stat().st_ino)

"""The workflows that read files, for a person who has a form but no shell on the machine.

What a file holds ends up on a batch's page or in a report. So these read only what lies in `source.folder`
or `airflow.sources`, once `..`, links and globs have been followed.
"""

import os
from collections.abc import Sequence
from urllib.parse import unquote

from clickgate.config.addresses import address_in
from clickgate.errors import InputError
from clickgate.ingestion.files import deliveries, incoming
from clickgate.ingestion.files.deliveries import Delivery
from clickgate.workflows import ingesting, monitoring
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace

_LOCAL_PROTOCOLS = ("file://", "local://")


@workflow
def ingest(
    workspace: Workspace,
    *files: str,
    entity: str | None = None,
    clicks: bool = False,
    objective: str | None = None,
) -> ingesting.IngestReport:
    if not files:
        _require_no_link_out(workspace)
    for file in files:
        require_allowed(workspace, file)
    return ingesting.ingest(workspace, *files, entity=entity, clicks=clicks, objective=objective)


@workflow
def monitor_file(workspace: Workspace, file: str) -> monitoring.MonitoredFile:
    require_allowed(workspace, file)
    return monitoring.monitor_file(workspace, file)


def require_allowed(workspace: Workspace, source: str) -> None:
    """Refuse a file, folder or glob that reaches outside the allowed folders, whether or not it exists."""
    # The text is judged first, because even looking for a file would call on the host that it names.
    folders = [folder for folder in _allowed_folders(workspace) if _is_written_under(source, folder)]
    if not folders:
        raise _refusal(workspace, source)
    if _is_local(source):
        folders = [*filter(_is_local, _allowed_folders(workspace))]
    places = _places(folders)
    if not all(_place(file).startswith(places) for file in incoming.named(workspace.storage, [source])):
        raise _refusal(workspace, source)


def _require_no_link_out(workspace: Workspace) -> None:
    if _is_local(incoming.source_folder(workspace.storage, workspace.config.source)):
        places = _places([*filter(_is_local, _allowed_folders(workspace))])
        source = workspace.config.source
        for _, file in incoming.new_files(workspace.storage, source, [], is_side_table=lambda _: True):
            if not _place(file).startswith(places):
                raise _refusal(workspace, f"The link {file.address}")


def _allowed_folders(workspace: Workspace) -> list[str]:
    further = (address_in(folder, "airflow.sources") for folder in workspace.config.airflow.sources)
    return [
        incoming.source_folder(workspace.storage, workspace.config.source),
        *(folder if "://" in folder else str(workspace.root / folder) for folder in further),
    ]


def _is_written_under(source: str, folder: str) -> bool:
    if "://" in source and "::" in source.removeprefix(folder):  # fsspec's chain of file systems
        return False
    if _is_local(source) and _is_local(folder):
        return _place(Delivery(*deliveries.locate(source))).startswith(_places([folder]))
    steps = unquote(source).replace("\\", "/").split("/")
    return f"{source}/".startswith(f"{folder.rstrip('/')}/") and ".." not in steps


def _is_local(address: str) -> bool:
    return "://" not in address or address.startswith(_LOCAL_PROTOCOLS)


def _places(folders: Sequence[str]) -> tuple[str, ...]:
    return tuple(_place(Delivery(*deliveries.locate(folder))) for folder in folders)


def _place(file: Delivery) -> str:
    """The file's real address, with a closing slash so that /logs does not take in /logs-private."""
    return f"{(os.path.realpath(file.path) if file.is_local else file.address).rstrip('/')}/"


def _refusal(workspace: Workspace, what: str) -> InputError:
    allowed = ", ".join([workspace.config.source.folder, *workspace.config.airflow.sources])
    return InputError(
        f"{what} leads outside the folders that Airflow may read: {allowed}. Nothing was read. "
        "To allow another folder, add it to airflow.sources in clickgate.yaml."
    )

"""What the pages read besides the overviews: stored reports, and how far the workspace has come."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePosixPath

from clickgate.errors import InputError
from clickgate.registry import deployments, verdicts, versions
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace


@dataclass(frozen=True)
class Present:
    time: datetime
    """By the workspace's clock, which may be simulated."""
    deployment: int
    """The number of the last change to what is served."""


@dataclass(frozen=True)
class VerdictHistory:
    verdicts: list[verdicts.StoredVerdict]
    """The newest comes first."""
    sparsity: dict[str, float]


@workflow
def present(workspace: Workspace) -> Present:
    return Present(workspace.now(), deployments.current(workspace.ledger).number)


@workflow
def stored_report(workspace: Workspace, path: str) -> str:
    """The HTML of the report at that path in the file store. No other kind of file can be read this way."""
    parsed = PurePosixPath(path)
    if ".." in parsed.parts or parsed.suffix != ".html" or not workspace.files.exists(str(parsed)):
        raise InputError("There is no such report. Retention may have cleared it.")
    return workspace.files.read(str(parsed)).decode()


@workflow
def verdict_history(workspace: Workspace, version: str) -> VerdictHistory:
    """Every verdict on a version, and how much of that version was pruned."""
    found = verdicts.recent(workspace.ledger, version=version)
    return VerdictHistory(found, versions.get(workspace.ledger, version).manifest.sparsity if found else {})

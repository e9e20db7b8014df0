"""Running the service, and building a Bento that stands alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from clickgate.config.loading import override
from clickgate.errors import RefusedError
from clickgate.registry import deployments, verdicts, versions
from clickgate.serving.bento import packaging, process, smoke
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace


@dataclass(frozen=True)
class PinnedBento:
    """A Bento that stands alone. Copy `folder` anywhere, and start it with `bentoml serve`."""

    version: str
    tag: str
    folder: Path


@workflow
@contextmanager
def serve(
    workspace: Workspace, *, host: str | None = None, port: int | None = None
) -> Iterator[process.RunningService]:
    """Serve for the length of the block, following promotions and rollbacks.

    >>> with clickgate.serve("ads", port=port) as service:
    ...     service.wait_until_ready()
    ...     reply = httpx.post(f"{service.url}/predict", json={"rows": [{"ad_id": "ad-1"}]})
    >>> reply.json()["version"]
    'v1'
    """
    given = {name: value for name, value in (("host", host), ("port", port)) if value is not None}
    settings = override(workspace.config, {"serving": given} if given else {}).serving
    _ = workspace.ledger, workspace.files  # a wrong address is better reported here than by a worker
    with process.started(workspace.storage, workspace.config.serving, settings.host, settings.port) as server:
        yield server


@workflow
def package(workspace: Workspace, version: str) -> PinnedBento:
    """Build and try a Bento that carries one version and its features, and needs no workspace.

    >>> (clickgate.package("ads", "v1").folder / "bento.yaml").exists()
    True
    """
    name = versions.get(workspace.ledger, version).name
    judged = verdicts.latest(workspace.ledger, name)
    promoted = any(deployment.state.champion == name for deployment in deployments.history(workspace.ledger))
    if not promoted and (judged is None or judged.outcome != "pass"):
        raise RefusedError(f"{name} has neither passed the gate nor been a champion, so it is not packaged.")
    tag = smoke.build_and_try(workspace.storage, workspace.config, name, pinned=True)
    return PinnedBento(name, tag, packaging.folder(workspace.storage, tag))

"""What every workflow shares: it opens its workspace, and its failures name their cause."""

import functools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from clickgate.ingestion.erasure.leftovers import follow_other_machines
from clickgate.integrations.mlflow import Tracker
from clickgate.runtime.failures import explained
from clickgate.storage.pairing import MismatchError
from clickgate.workflows.workspace import Workspace

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def workflow(
    function: Callable[Concatenate[Workspace, Arguments], Returned],
) -> Callable[Concatenate[Workspace | str | Path, Arguments], Returned]:
    """Let callers give the workspace's folder in place of an opened workspace."""

    @functools.wraps(function)
    def call(
        workspace: Workspace | str | Path, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Returned:
        with explained():
            opened = workspace if isinstance(workspace, Workspace) else Workspace.open(workspace)
            with suppress(MismatchError):  # The workflow may be the one that mends it.
                follow_other_machines(opened.storage)
            return function(opened, *args, **kwargs)

    return call


def tracked(
    function: Callable[Concatenate[Workspace, Arguments], Returned],
) -> Callable[Concatenate[Workspace, Arguments], Returned]:
    """For a workflow that may add a version or a verdict, or change what is served.

    Afterwards MLflow is told, and the fleet's bundle follows the champion.
    """

    @functools.wraps(function)
    def call(workspace: Workspace, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        result = function(workspace, *args, **kwargs)
        storage, config = workspace.storage, workspace.config
        Tracker(storage, config).copy_changes()
        if config.serving.native_cpu:
            from clickgate.feature_repo.store import FeastStore

            FeastStore(storage, config).publish()
        return result

    return call

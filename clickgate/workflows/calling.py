"""What every workflow shares: it opens its workspace, and its failures name their cause."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from clickgate.runtime.failures import explained
from clickgate.storage.workspace import Workspace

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
            return function(opened, *args, **kwargs)

    return call

"""Runs a workflow in a child process, and gives its caller the same result or error as a direct call would.

Airflow's tasks use it, so that torch and Feast never load in a worker and a killed task leaves no process.
"""

import inspect
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, Concatenate

from pydantic import BaseModel, TypeAdapter, validate_call
from pydantic_core import to_json

from clickgate.errors import ClickgateError, pack_error, unpack_error
from clickgate.runtime.children import child
from clickgate.runtime.failures import explained
from clickgate.runtime.importing import claim_process
from clickgate.workflows.calling import Arguments, Returned
from clickgate.workflows.workspace import Workspace

_CALL, _RESULT, _FAILURE = "call.json", "result.json", "failure.json"


class _Call(BaseModel):
    module: str
    name: str
    root: Path
    positional: list[Any]
    named: dict[str, Any]


def in_child(
    log: Callable[[str], object],
    function: Callable[Concatenate[Path, Arguments], Returned],
    root: Path,
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> Returned:
    """Call `function(root, ...)` in the workspace's folder. `log` gets each line of its progress."""
    call = _Call(
        module=function.__module__, name=function.__name__, root=root, positional=[*args], named=kwargs
    )
    with tempfile.TemporaryDirectory(prefix="clickgate-call-") as scratch:
        folder, line = Path(scratch), ""
        (folder / _CALL).write_text(call.model_dump_json(), encoding="utf-8")
        command = [sys.executable, "-P", "-m", __name__, scratch]
        with child(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, folder=root) as process:
            for line in process.stdout or ():
                log(line.rstrip())
            status = process.wait()
        if (folder / _FAILURE).exists():
            raise unpack_error((folder / _FAILURE).read_bytes())
        if status:
            raise ClickgateError(f"{call.name} stopped with status {status}: {line.strip()}")
        returned: TypeAdapter[Returned] = TypeAdapter(inspect.signature(function).return_annotation)
        return returned.validate_json((folder / _RESULT).read_bytes())


def _answer(folder: Path) -> None:
    claim_process()
    call = _Call.model_validate_json((folder / _CALL).read_bytes())
    try:
        with explained():
            # `validate_call` gives the arguments back the types that JSON took from them.
            function = validate_call(getattr(import_module(call.module), call.name))
            result = function(Workspace.open(call.root), *call.positional, **call.named)
    except ClickgateError as error:
        (folder / _FAILURE).write_bytes(pack_error(error))
    else:
        (folder / _RESULT).write_bytes(to_json(result))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))

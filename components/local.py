"""Runs the compiled pipeline on kfp's local runner, in a child that dies with its parent."""

import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

from clickgate.components import handover
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError
from clickgate.pipeline.job import STEPS, Job, Step
from clickgate.runtime.children import child
from clickgate.runtime.progress import say
from clickgate.storage.workspace import Workspace

# The executor's own chatter: a tagged line, which may open an indented block of JSON.
_CHATTER = re.compile(
    r"\s*$|\[KFP Executor .* INFO\]|\s+[\"{}\[\]]|[{}]$|\d\d:\d\d:\d\d\.\d+ - (INFO|ERROR)|-{20,}$"
)
_RUNNER_INDENT = " " * 4
_ORDER_FILE = "order.json"


class _Order(Frozen):
    job: Job
    steps: tuple[Step, ...]
    left: dict[Step, str]
    """The address of each earlier step's artifact."""


def run(workspace: Workspace, job: Job, through: Step) -> None:
    """Run the steps up to `through` that have not finished. Call with the `train` lock held."""
    folder = workspace.state("kubeflow")
    left = handover.left_by_earlier_steps(workspace, job, folder)
    steps = STEPS[len(left) : STEPS.index(through) + 1]
    if not steps:
        return
    if not left:
        shutil.rmtree(folder)
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    (folder / _ORDER_FILE).write_text(
        _Order(job=job, steps=steps, left=left).model_dump_json(), encoding="utf-8"
    )
    try:
        _run_child(workspace, job, folder)
    except ClickgateError:
        shutil.rmtree(folder / "artifacts", ignore_errors=True)
        raise
    if through == STEPS[-1]:
        shutil.rmtree(folder / "artifacts", ignore_errors=True)
        return
    for step in steps:
        handover.leave(workspace, job, step)


def _run_child(workspace: Workspace, job: Job, folder: Path) -> None:
    shim = folder / "bin" / "python3"
    shim.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n', encoding="utf-8")
    shim.chmod(0o755)
    environment = {
        "PATH": f"{shim.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "PYTHONUNBUFFERED": "1",
        # torch's idle threads spin. On a machine that also serves, a long spin slows training badly.
        "GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "5000"),
    }
    command = [sys.executable, "-m", __name__]
    log = folder / "pipeline.log"
    with (
        log.open("a", encoding="utf-8") as everything,
        child(
            command, environment=environment, folder=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as runner,
    ):
        for line in runner.stdout or ():
            everything.write(line)
            if not _CHATTER.match(text := line.rstrip().removeprefix(_RUNNER_INDENT)):
                say(text)
        if runner.wait():
            raise job.failure(workspace, f"The training pipeline stopped; its log is {log}.")


def _run_here() -> int:
    from kfp import components, local

    from clickgate.components.pipeline import compile_part

    order = _Order.model_validate_json(Path(_ORDER_FILE).read_bytes())
    compile_part(order.job.config.kubeflow, Path("pipeline.yaml"), order.steps, order.left)
    # The runner puts the interpreter's path, unquoted, in place of `python3` in every argument. With
    # this it changes nothing, and the shim on PATH leads to the right interpreter.
    sys.executable = "python3"
    warnings.simplefilter("ignore", RuntimeWarning)  # that the image is not used
    logging.disable(logging.INFO)
    # The runner deletes its `workspace_root` after each run, so the artifacts must lie elsewhere.
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root="artifacts", workspace_root="scratch")
    try:
        components.load_component_from_file("pipeline.yaml")(job=order.job.model_dump_json())
    except RuntimeError as error:
        if "finished with status" not in str(error):  # the parent has a failed task's cause
            raise
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_run_here())

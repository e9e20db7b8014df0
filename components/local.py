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

from clickgate.children import child
from clickgate.folders import tool_root
from clickgate.progress import say
from clickgate.workspace import Workspace
from components.job import Job

# The executor's own chatter: a tagged line, which may open an indented block of JSON.
_CHATTER = re.compile(
    r"\s*$|\[KFP Executor .* INFO\]|\s+[\"{}\[\]]|[{}]$|\d\d:\d\d:\d\d\.\d+ - (INFO|ERROR)|-{20,}$"
)
_RUNNER_INDENT = " " * 4


def run(workspace: Workspace, job: Job) -> None:
    """Call with the `train` lock held: it clears whatever a killed run has left."""
    folder = workspace.state("kubeflow")
    shutil.rmtree(folder)
    (folder / "bin").mkdir(parents=True)
    (folder / "job.json").write_text(job.model_dump_json(), encoding="utf-8")
    shim = folder / "bin" / "python3"
    shim.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n', encoding="utf-8")
    shim.chmod(0o755)
    environment = {
        "PATH": f"{shim.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(tool_root()), os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        # torch's idle threads spin. On a machine that also serves, a long spin slows training badly.
        "GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "5000"),
    }
    command = [sys.executable, "-m", __name__]
    log = folder / "pipeline.log"
    try:
        with (
            log.open("w", encoding="utf-8") as everything,
            child(
                command,
                environment=environment,
                folder=folder,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            ) as runner,
        ):
            for line in runner.stdout or ():
                everything.write(line)
                if not _CHATTER.match(text := line.rstrip().removeprefix(_RUNNER_INDENT)):
                    say(text)
            if runner.wait():
                raise job.failure(workspace, f"The training pipeline stopped; its log is {log}.")
    finally:
        shutil.rmtree(folder / "artifacts", ignore_errors=True)


def _run_here() -> int:
    from kfp import components, local

    from components.pipeline import compile_pipeline

    job_json = Path("job.json").read_text(encoding="utf-8")
    compile_pipeline(Job.model_validate_json(job_json).config.kubeflow, Path("pipeline.yaml"))
    # The runner puts the interpreter's path, unquoted, in place of `python3` in every argument. With
    # this it changes nothing, and the shim on PATH leads to the right interpreter.
    sys.executable = "python3"
    warnings.simplefilter("ignore", RuntimeWarning)  # that the image is not used
    logging.disable(logging.INFO)
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root="artifacts", workspace_root="artifacts")
    try:
        components.load_component_from_file("pipeline.yaml")(job=job_json)
    except RuntimeError as error:
        if "finished with status" not in str(error):  # the parent has a failed task's cause
            raise
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_run_here())

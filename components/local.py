"""Runs the compiled pipeline on kfp's local runner, in a child that dies with its parent."""

import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from clickgate.components import handover, host
from clickgate.config.operations import Kubeflow
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError
from clickgate.runtime.children import child
from clickgate.runtime.progress import receiving
from clickgate.runtime.threads import thread_limits
from clickgate.storage.files import Files, whole_file
from clickgate.storage.stores import Storage
from clickgate.training.job import STEPS, Job, Step

logger = logging.getLogger(__name__)

# The executor's own chatter: a tagged line, which may open an indented block of JSON.
_CHATTER = re.compile(
    r"\s*$|\[KFP Executor .* INFO\]|\s+[\"{}\[\]]|[{}]$|\d\d:\d\d:\d\d\.\d+ - (INFO|ERROR)|-{20,}$"
)


class _Order(Frozen):
    """The steps that the child is to run."""

    job: Job
    steps: tuple[Step, ...]
    left: dict[Step, str]
    """The address of each earlier step's artifact."""
    folder: Path


class _Child(NamedTuple):
    process: "subprocess.Popen[str]"
    folder: Path


_waiting: ContextVar[_Child | None] = ContextVar("waiting", default=None)


def run(storage: Storage, kubeflow: Kubeflow, job: Job, through: Step) -> None:
    """Run the steps up to `through` that have not finished. Call with the `train` lock held."""
    folder = storage.state("kubeflow")
    left = handover.left_by_earlier_steps(storage.files, job, folder)
    steps = STEPS[len(left) : STEPS.index(through) + 1]
    if not steps:
        return
    if not left:
        shutil.rmtree(folder)
    folder.mkdir(exist_ok=True)
    try:
        _carry_out(storage.files, kubeflow, _Order(job=job, steps=steps, left=left, folder=folder))
    except ClickgateError:
        shutil.rmtree(folder / "artifacts", ignore_errors=True)
        raise
    if through == STEPS[-1]:
        shutil.rmtree(folder / "artifacts", ignore_errors=True)
        return
    for step in steps:
        handover.leave(storage, job, step)


@contextmanager
def started_early(kubeflow: Kubeflow) -> Iterator[None]:
    """Start the child for the block's one `run` now, so that it loads its tools during other work."""
    with _started(kubeflow) as waiting:
        earlier = _waiting.set(waiting)
        try:
            yield
        finally:
            _waiting.reset(earlier)


@contextmanager
def _started(kubeflow: Kubeflow) -> Iterator[_Child]:
    environment = {
        **thread_limits(kubeflow.cores),
        "PYTHONUNBUFFERED": "1",
        # torch's idle threads spin. On a machine that also serves, a long spin slows training badly.
        "GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "5000"),
        # glibc would hand each step's tensors back to the system, and fault them in again for the next.
        "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
        "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    }
    command = [sys.executable, "-m", host.__name__, sys.executable, "-m", __name__]
    with (
        tempfile.TemporaryDirectory(prefix="clickgate-pipeline-") as name,
        child(
            command,
            environment=environment,
            folder=Path(name),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process,
    ):
        yield _Child(process, Path(name))


def _carry_out(files: Files, kubeflow: Kubeflow, order: _Order) -> None:
    log, waiting = order.folder / "pipeline.log", _waiting.get()
    with (
        log.open("a", encoding="utf-8") as everything,
        nullcontext(waiting) if waiting else _started(kubeflow) as (process, folder),
        receiving() as receive,
    ):
        with whole_file(folder / host.ORDER_FILE) as scratch:
            scratch.write_text(order.model_dump_json(), encoding="utf-8")
        for line in process.stdout or ():
            message = receive(line)
            if message is None:  # kfp or a library printed it
                everything.write(line)
                if not _CHATTER.match(text := line.rstrip()):
                    logger.info(text)
            elif message:
                everything.write(f"{message}\n")
        if process.wait():
            raise order.job.failure(files, f"The training pipeline stopped; its log is {log}.")


def _run_here() -> int:
    """In the runner's process: wait for the order, compile its steps and have kfp run them."""
    from kfp import components, local

    from clickgate.components.pipeline import compile_part

    while not Path(host.ORDER_FILE).exists():
        time.sleep(0.02)
    order = _Order.model_validate_json(Path(host.ORDER_FILE).read_bytes())
    host.relay_python(order.folder / "bin")
    os.chdir(order.folder)
    compile_part(order.job.config.kubeflow, Path("pipeline.yaml"), order.steps, order.left)
    warnings.simplefilter("ignore", RuntimeWarning)  # kfp warns that it does not use the image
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

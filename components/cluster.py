"""Submits the compiled pipeline to Kubeflow Pipelines and follows it.

Kubeflow calls a run RUNNING also while a pod cannot start, and never says why a task failed. So how far a run
has come is read from what its components write to the file store.
"""

import json
import logging
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import kfp

from clickgate.components.kubeflow_api import KubeflowApi
from clickgate.components.pipeline import compile_pipeline
from clickgate.config import Config
from clickgate.config.operations import Kubeflow
from clickgate.config.values import format_duration
from clickgate.errors import ClickgateError, InputError, RefusedError
from clickgate.storage.files import Files
from clickgate.training.identity import fingerprint
from clickgate.training.job import Job, Step

logger = logging.getLogger(__name__)

POLL_SECONDS = 5.0
SUBMIT_PATIENCE, FOLLOW_PATIENCE = 30.0, 1_800.0
_OVER = {"SUCCEEDED", "FAILED", "SKIPPED", "CANCELED", "CANCELING"}
_CLIENT_SIDE = {"token", "token_file", "ca_file", "deadline", "start_timeout"}


def run(files: Files, config: Config, job: Job, through: Step) -> None:
    """Submit the whole pipeline unless it is under way, and follow it until `through` has finished."""
    if not (config.stores.files and config.stores.ledger):
        raise InputError(
            "kubeflow.host: a cluster cannot see this folder; set stores.files and stores.ledger."
        )
    api = KubeflowApi(config.kubeflow)
    run_id = api.call(lambda client: _find_or_submit(client, files, job), patience=SUBMIT_PATIENCE)
    try:
        with _interrupted_by_sigterm():
            ended = _follow(api, run_id, files, config.kubeflow, job, through)
    except (KeyboardInterrupt, RefusedError):
        logger.info(f"Ending Kubeflow run {run_id}")
        with suppress(ClickgateError):
            api.call(lambda client: client.terminate_run(run_id), patience=0)
        raise
    if ended.state != "SUCCEEDED" and not job.finished(files, through):
        raise job.failure(
            files, f"Kubeflow run {run_id} ended as {ended.state}. {_unexplained_failure(files, job)}"
        )


def check(config: Config) -> str:
    """For `doctor`: make the first request of a submission, with the same certificates and token."""
    api = KubeflowApi(config.kubeflow)
    api.call(lambda client: _experiment(client, config), patience=0)
    return "answers, and lets this client in"


def _experiment(client: kfp.Client, config: Config) -> str:
    """The id of the workspace's experiment, which is made if it is missing."""
    found = client.create_experiment(f"clickgate-{config.name}", namespace=config.kubeflow.namespace)
    if not found.experiment_id:
        raise InputError(
            f"kubeflow.host: {config.kubeflow.host} answers, but not as the Kubeflow Pipelines API does. "
            "It may be a page to sign in: check the address and the token."
        )
    return str(found.experiment_id)


def _find_or_submit(client: kfp.Client, files: Files, job: Job) -> str:
    """The id of the job's run, submitted unless it is under way. Its runs with other settings are ended."""
    settings = job.config.kubeflow
    version = f"clickgate-{job.config.name}-{job.fingerprint}"
    how = settings.model_dump(mode="json", exclude=_CLIENT_SIDE), job.config.stores.model_dump()
    name = f"{version}-{fingerprint(how)[:8]}"
    experiment = _experiment(client, job.config)
    named = {"predicates": [{"operation": "IS_SUBSTRING", "key": "display_name", "stringValue": version}]}
    earlier = client.list_runs(experiment_id=experiment, filter=json.dumps(named), sort_by="created_at desc")
    for found in (found for found in earlier.runs or () if found.state not in _OVER):
        if found.display_name == name:
            logger.info(f"Following Kubeflow run {found.run_id}, which is already under way")
            return str(found.run_id)
        logger.info(f"Ending Kubeflow run {found.run_id}, which has other settings")
        client.terminate_run(found.run_id)
    job.forget_progress(files)
    with tempfile.TemporaryDirectory() as folder:
        compiled = Path(folder) / "pipeline.yaml"
        compile_pipeline(settings, compiled)
        submitted = client.run_pipeline(
            experiment,
            name,
            str(compiled),
            params={"job": job.model_dump_json()},
            pipeline_root=settings.pipeline_root,
            service_account=settings.service_account,
        )
    return str(submitted.run_id)


def _follow(api: KubeflowApi, run_id: str, files: Files, settings: Kubeflow, job: Job, through: Step) -> Any:
    """Poll the run until it is over or `through` has finished, and return Kubeflow's record of it."""
    shown, since = None, time.monotonic()
    while True:
        found = api.call(lambda client: client.get_run(run_id), patience=FOLLOW_PATIENCE)
        if found.state in _OVER or job.finished(files, through):
            return found
        step, has_started = job.current_step(files)
        if (step, has_started) != shown:
            shown, since = (step, has_started), time.monotonic()
            logger.info(
                f"Kubeflow run {run_id}: {'running' if has_started else 'waiting for the pod of'} {step}"
            )
        if not has_started and time.monotonic() - since > settings.start_timeout.total_seconds():
            raise RefusedError(
                f"The pod of {step} did not start within kubeflow.start_timeout "
                f"({format_duration(settings.start_timeout)}), so run {run_id} was ended. Check that the "
                f"cluster can pull {settings.image} and has a node with room for it."
            )
        if found.created_at and datetime.now(UTC) - found.created_at > settings.deadline:
            raise RefusedError(
                f"Run {run_id} was still at {step} after kubeflow.deadline "
                f"({format_duration(settings.deadline)}), so it was ended. Train again to resume it."
            )
        time.sleep(POLL_SECONDS)


def _unexplained_failure(files: Files, job: Job) -> str:
    """What can be said of a failed run whose step left no cause."""
    step, has_started = job.current_step(files)
    if has_started:
        return f"Its {step} step stopped without a word, as when it is killed for passing kubeflow.memory."
    return f"Its {step} step never started; see that pod's events."


@contextmanager
def _interrupted_by_sigterm() -> Iterator[None]:
    """Treat SIGTERM, by which Airflow cancels a task, as Ctrl-C. Only the main thread may handle signals."""
    is_main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, signal.default_int_handler) if is_main else None
    try:
        yield
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)

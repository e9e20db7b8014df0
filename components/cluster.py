"""Submits the compiled pipeline to Kubeflow Pipelines and follows it."""

import json
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kfp
import kfp_server_api
import urllib3

from clickgate.components.pipeline import compile_pipeline
from clickgate.errors import ClickgateError, InputError
from clickgate.pipeline.job import Job, Step
from clickgate.runtime.progress import say
from clickgate.storage.workspace import Workspace, with_environment

POLL_SECONDS = 5.0
_OVER = {"SUCCEEDED", "FAILED", "SKIPPED", "CANCELED"}


def run(workspace: Workspace, job: Job, through: Step) -> None:
    """Submit the whole pipeline unless it is under way, and follow it until `through` has finished."""
    config = workspace.config
    if not (config.stores.files and config.stores.ledger):
        raise InputError(
            "kubeflow.host: a cluster cannot see this folder; set stores.files and stores.ledger."
        )
    try:
        client = _connect(workspace)
        followed = _follow(
            client, _find_or_submit(client, workspace, job), lambda: job.finished(workspace, through)
        )
    except (kfp_server_api.ApiException, urllib3.exceptions.HTTPError) as error:
        cause = f"{error.status} {error.reason}" if isinstance(error, kfp_server_api.ApiException) else error
        raise ClickgateError(
            f"Kubeflow at {config.kubeflow.host} did not answer as it should: {cause}. "
            "A rerun picks up a run that is under way."
        ) from None
    if followed.state != "SUCCEEDED" and not job.finished(workspace, through):
        raise job.failure(workspace, f"Kubeflow run {followed.run_id} ended as {_ending(followed)}.")


def _connect(workspace: Workspace) -> kfp.Client:
    settings = workspace.config.kubeflow
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return kfp.Client(
            host=settings.host,
            namespace=settings.namespace or "kubeflow",
            existing_token=with_environment(settings.token, "kubeflow.token") if settings.token else None,
        )


def _find_or_submit(client: kfp.Client, workspace: Workspace, job: Job) -> str:
    """A run is named by its fingerprint, so a retry finds the one that is under way."""
    settings = job.config.kubeflow
    name = f"clickgate-{job.config.name}-{job.fingerprint}"
    experiment = client.create_experiment(f"clickgate-{job.config.name}", namespace=settings.namespace)
    named = {"predicates": [{"operation": "EQUALS", "key": "display_name", "stringValue": name}]}
    earlier = client.list_runs(
        experiment_id=experiment.experiment_id, filter=json.dumps(named), sort_by="created_at desc"
    )
    for found in earlier.runs or ():
        if found.state not in _OVER:
            say(f"Following Kubeflow run {found.run_id}, which is already under way")
            return str(found.run_id)
    job.forget_progress(workspace)
    with tempfile.TemporaryDirectory() as folder:
        compiled = Path(folder) / "pipeline.yaml"
        compile_pipeline(settings, compiled)
        submitted = client.run_pipeline(
            experiment.experiment_id,
            name,
            str(compiled),
            params={"job": job.model_dump_json()},
            pipeline_root=settings.pipeline_root,
        )
    return str(submitted.run_id)


def _follow(client: kfp.Client, run_id: str, is_far_enough: Callable[[], object]) -> Any:
    shown = None
    while (found := client.get_run(run_id)).state not in _OVER and not is_far_enough():
        if found.state != shown:
            shown = found.state
            say(f"Kubeflow run {run_id}: {shown}")
        time.sleep(POLL_SECONDS)
    return found


def _ending(found: Any) -> str:
    tasks = (found.run_details and found.run_details.task_details) or ()
    failed = ", ".join(task.display_name for task in tasks if task.state == "FAILED")
    parts = [found.state, f"in {failed}" if failed else "", f"({found.error.message})" if found.error else ""]
    return " ".join(filter(None, parts))

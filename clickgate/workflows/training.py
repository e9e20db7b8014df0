"""Training a version on the Kubeflow pipeline: in one call, or a step at a time."""

import logging
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from clickgate.components import local
from clickgate.config.loading import override
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError, InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.health import training_runs
from clickgate.integrations.ray import workers_for
from clickgate.registry import cadence, versions
from clickgate.storage import partitions
from clickgate.training import checkpoint_copies
from clickgate.training.data.planning import TrainingData
from clickgate.training.job import Job, Step
from clickgate.workflows import judging
from clickgate.workflows.arguments import time_in_utc
from clickgate.workflows.calling import tracked, workflow
from clickgate.workflows.judging import JudgedVersion
from clickgate.workflows.planning import plan_training
from clickgate.workflows.workspace import Workspace

logger = logging.getLogger(__name__)


class Plan(Frozen):
    """What one training uses. It holds no store's address, so an orchestrator may show it."""

    model: str | None
    profile: str | None
    data: TrainingData


class TrainedVersion(JudgedVersion):
    """A version that a training made, with the gate's verdict on it."""

    warnings: tuple[str, ...] = ()
    """What the training warned of, on whichever machine. Each was also logged."""


@workflow
@tracked
def train(
    workspace: Workspace,
    *,
    model: str | None = None,
    profile: str | None = None,
    since: datetime | str | None = None,
    full: bool = False,
) -> TrainedVersion:
    """Train, prune, compile and gate a model, and register it whatever the verdict.

    `model` and `profile` replace the configured family and pruning profile. `since` is the first time to use.
    `full` retrains from nothing, where a routine retrain would continue the champion.

    >>> trained = clickgate.train("ads")
    >>> trained.version, trained.verdict
    ('v1', 'pass')
    """
    with workspace.ledger.lock("train"), training_runs.running(workspace.storage):
        return _finish(workspace, plan(workspace, model=model, profile=profile, since=since, full=full))


@workflow
def plan(
    workspace: Workspace,
    *,
    model: str | None = None,
    profile: str | None = None,
    since: datetime | str | None = None,
    full: bool = False,
) -> Plan:
    """Fix the rows to train on, for `advance` and `finish`."""
    chosen = with_choices(workspace, model, profile)
    with workspace.ledger.lock("ingest"):  # so that the features match the partitions that the plan names
        data = plan_training(chosen.storage, chosen.config, time_in_utc(since, "--since"), full=full)
        _log(data.warnings)
        workers = workers_for(workspace.storage, workspace.config.compute)
        FeastStore(workspace.storage, workspace.config, workers=workers).publish()
        return Plan(model=model, profile=profile, data=data)


@workflow
def advance(workspace: Workspace, planned: Plan, step: Step) -> dict[str, float]:
    """Run the pipeline as far as `step`, and return that step's metrics. Finished steps are not repeated."""
    with workspace.ledger.lock("train"), training_runs.running(workspace.storage, is_last_step=False):
        job = _job(workspace, planned)
        if not versions.with_fingerprint(workspace.ledger, job.fingerprint):
            _run(workspace, job, step)
        done = job.finished(workspace.files, step)
        return done.metrics if done else {}


@workflow
@tracked
def finish(workspace: Workspace, planned: Plan) -> TrainedVersion:
    """Run what is left of the pipeline: at the least, the gate."""
    with workspace.ledger.lock("train"), training_runs.running(workspace.storage):
        return _finish(workspace, planned)


@workflow
def claim_training(workspace: Workspace) -> bool:
    """Whether `schedules.train` calls for training now. It says yes once a period."""
    return cadence.claim_training(workspace.storage, workspace.config.schedules)


@workflow
def pipeline(workspace: Workspace, file: str | Path) -> None:
    """Compile the Kubeflow pipeline to YAML, set to train on the logs stored so far.

    >>> clickgate.pipeline("ads", "pipeline.yaml")
    >>> Path("pipeline.yaml").exists()
    True
    """
    from clickgate.components.pipeline import compile_pipeline

    target = Path(file)
    if target.suffix not in (".yaml", ".yml"):
        raise InputError(f"{target}: the compiled pipeline's name must end in .yaml.")
    has_logs = partitions.stored(workspace.ledger, partitions.LOG)
    job = _job(workspace, plan(workspace)).model_dump_json() if has_logs else ""
    compile_pipeline(workspace.config.kubeflow, target, job)


def with_choices(workspace: Workspace, model: str | None, profile: str | None = None) -> Workspace:
    """The workspace with another family or pruning profile. A wrong name is refused."""
    changes = ({"model": model} if model else {}) | ({"pruning": {"profile": profile}} if profile else {})
    return Workspace.of(workspace.root, override(workspace.config, changes, "The choice of model"))


def _job(workspace: Workspace, planned: Plan) -> Job:
    chosen = with_choices(workspace, planned.model, planned.profile)
    return Job.of(chosen.storage, chosen.config, planned.data)


def _finish(workspace: Workspace, planned: Plan) -> TrainedVersion:
    job = _job(workspace, planned)
    if existing := versions.with_fingerprint(workspace.ledger, job.fingerprint):
        logger.info(f"The same data, settings, seed and code have already given {existing.name}")
        job.forget_progress(workspace.files)
        return TrainedVersion(**dict(judging.judge(workspace, existing.name)), warnings=job.data.warnings)
    _run(workspace, job, "register")
    warnings = tuple(dict.fromkeys(job.warnings(workspace.files)))
    if workspace.config.kubeflow.host:  # A pod's log stays on the cluster.
        _log(warnings)
    job.forget_progress(workspace.files)
    checkpoint_copies.forget(workspace.storage)
    version = versions.with_fingerprint(workspace.ledger, job.fingerprint)
    if version is None:
        raise ClickgateError("The pipeline ended, but this ledger has no version from it. Check `stores`.")
    judged = judging.verdict(workspace, version.name)
    return TrainedVersion(**dict(judged), warnings=(*job.data.warnings, *warnings))


def _log(warnings: Sequence[str]) -> None:
    for warning in warnings:
        logger.warning(f"Warning: {warning}")


def _run(workspace: Workspace, job: Job, through: Step) -> None:
    if workspace.config.kubeflow.host:
        from clickgate.components import cluster

        cluster.run(workspace.files, workspace.config, job, through)
    else:
        local.run(workspace.storage, workspace.config.kubeflow, job, through)

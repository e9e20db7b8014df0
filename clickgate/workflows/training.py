"""Training a version on the Kubeflow pipeline: in one call, or a step at a time."""

from datetime import UTC, datetime
from pathlib import Path

from clickgate.components import local
from clickgate.compute import workers_for
from clickgate.config.loading import override
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError, InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.logs import partitions
from clickgate.pipeline import checkpoints
from clickgate.pipeline.job import Job, Step
from clickgate.pipeline.planning import TrainingData, plan_training
from clickgate.registry import cadence, versions
from clickgate.runtime.progress import say
from clickgate.storage.workspace import Workspace
from clickgate.workflows import judging
from clickgate.workflows.calling import tracked, workflow
from clickgate.workflows.judging import Gated


class Plan(Frozen):
    """What one training uses. It holds no store's address, so an orchestrator may show it."""

    model: str | None
    profile: str | None
    data: TrainingData


@workflow
@tracked
def train(
    workspace: Workspace,
    *,
    model: str | None = None,
    profile: str | None = None,
    since: datetime | str | None = None,
    full: bool = False,
) -> Gated:
    """Train, prune, compile and gate a model, and register it whatever the verdict.

    `model` and `profile` replace the configured family and pruning profile. `since` is the first time to use.
    `full` retrains from nothing, where a routine retrain would continue the champion.
    """
    with workspace.ledger.lock("train"):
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
        data = plan_training(chosen, _in_utc(since), full=full)
        FeastStore(workspace, workers=workers_for(workspace)).publish()
        return Plan(model=model, profile=profile, data=data)


@workflow
def advance(workspace: Workspace, planned: Plan, step: Step) -> dict[str, float]:
    """Run the pipeline as far as `step`, and return that step's metrics. Finished steps are not repeated."""
    with workspace.ledger.lock("train"):
        job = _job(workspace, planned)
        if not versions.with_fingerprint(workspace, job.fingerprint):
            _run(workspace, job, step)
        done = job.finished(workspace, step)
        return done.metrics if done else {}


@workflow
@tracked
def finish(workspace: Workspace, planned: Plan) -> Gated:
    """Run what is left of the pipeline: at the least, the gate."""
    with workspace.ledger.lock("train"):
        return _finish(workspace, planned)


@workflow
def claim_training(workspace: Workspace) -> bool:
    """Whether `schedules.train` calls for training now. It says yes once a period."""
    return cadence.claim_training(workspace)


@workflow
def export_pipeline(workspace: Workspace, target: Path) -> None:
    """Compile the Kubeflow pipeline to YAML, set to train on the logs stored so far."""
    from clickgate.components.pipeline import compile_pipeline

    if target.suffix not in (".yaml", ".yml"):
        raise InputError(f"{target}: the compiled pipeline's name must end in .yaml.")
    has_logs = partitions.stored(workspace, partitions.LOG)
    job = _job(workspace, plan(workspace)).model_dump_json() if has_logs else ""
    compile_pipeline(workspace.config.kubeflow, target, job)


def with_choices(workspace: Workspace, model: str | None, profile: str | None = None) -> Workspace:
    """The workspace with another family or pruning profile. A wrong name is refused."""
    changes = ({"model": model} if model else {}) | ({"pruning": {"profile": profile}} if profile else {})
    return Workspace(workspace.root, override(workspace.config, changes, "The choice of model"))


def _job(workspace: Workspace, planned: Plan) -> Job:
    return Job.of(with_choices(workspace, planned.model, planned.profile), planned.data)


def _finish(workspace: Workspace, planned: Plan) -> Gated:
    job = _job(workspace, planned)
    if existing := versions.with_fingerprint(workspace, job.fingerprint):
        say(f"The same data, settings, seed and code have already given {existing.name}")
        job.forget_progress(workspace)
        return judging.judge(workspace, existing.name)
    _run(workspace, job, "register")
    job.forget_progress(workspace)
    checkpoints.forget(workspace)
    version = versions.with_fingerprint(workspace, job.fingerprint)
    if version is None:
        raise ClickgateError("The pipeline ended, but this ledger has no version from it. Check `stores`.")
    return judging.verdict(workspace, version.name)


def _run(workspace: Workspace, job: Job, through: Step) -> None:
    if workspace.config.kubeflow.host:
        from clickgate.components import cluster

        cluster.run(workspace, job, through)
    else:
        local.run(workspace, job, through)


def _in_utc(time: datetime | str | None) -> datetime | None:
    if not time:
        return None
    try:
        time = datetime.fromisoformat(time) if isinstance(time, str) else time
    except ValueError:
        raise InputError(f"--since: {time!r} is not an ISO time, such as 2026-03-01T12:00.") from None
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)

"""What each Kubeflow component does with its artifacts: open the job, run one step, report on it."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from kfp.dsl import Artifact, Metrics

from clickgate.compute import builder_for, workers_for
from clickgate.errors import ClickgateError, InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.pipeline import checkpoints, modelling
from clickgate.pipeline.identity import code_version
from clickgate.pipeline.job import Finished, Job, Step
from clickgate.runtime.importing import claim_process
from clickgate.runtime.progress import say
from clickgate.storage.workspace import Workspace

_TITLES = {"build_dataset": "data set", "compile_model": "compile"}


def build_dataset(job_json: str, dataset: Artifact, metrics: Metrics) -> None:
    with _opened(job_json, "build_dataset") as (workspace, job):
        say("Building the data set")
        rows = modelling.build_dataset(workspace, _features(workspace), job, Path(dataset.path))
        say(f"{rows['train_rows']:,} rows to train on and {rows['validation_rows']:,} to validate")
        _report(workspace, job, "build_dataset", dataset, metrics, rows)


def train(job_json: str, dataset: Artifact, dense: Artifact, metrics: Metrics) -> None:
    with _opened(job_json, "train") as (workspace, job):
        say(f"Training {job.config.model}")
        found = modelling.train(
            workspace,
            partial(_features, workspace),
            job,
            Path(dataset.path),
            Path(dense.path),
            builder_for(workspace),
        )
        _report(workspace, job, "train", dense, metrics, found)


def prune(job_json: str, dataset: Artifact, dense: Artifact, pruned: Artifact, metrics: Metrics) -> None:
    with _opened(job_json, "prune") as (workspace, job):
        say("Pruning")
        found = modelling.prune(
            workspace, job, Path(dataset.path), Path(dense.path), Path(pruned.path), builder_for(workspace)
        )
        _report(workspace, job, "prune", pruned, metrics, found)


def compile_model(
    job_json: str, dataset: Artifact, dense: Artifact, pruned: Artifact, candidate: Artifact, metrics: Metrics
) -> None:
    with _opened(job_json, "compile_model") as (workspace, job):
        say(
            "Catching up on the validation rows, and compiling"
            if job.config.training.catch_up
            else "Compiling"
        )
        found = modelling.compile_candidate(workspace, job, *_paths(dataset, dense, pruned, candidate))
        _report(workspace, job, "compile_model", candidate, metrics, found)


def gate(job_json: str, candidate: Artifact, verdict: Artifact, metrics: Metrics) -> None:
    with _opened(job_json, "gate") as (workspace, _):
        from clickgate.judging import registering

        say("Judging on the holdout")
        features = _features(workspace)
        # It is not reported as finished: a rerun must judge against the champion of its own moment.
        _log(metrics, registering.gate(workspace, features, *_paths(candidate, verdict)))


def register(job_json: str, candidate: Artifact, verdict: Artifact) -> str:
    with _opened(job_json, "register") as (workspace, job):
        from clickgate.judging import registering

        return registering.register(workspace, Path(candidate.path), Path(verdict.path), job.fingerprint)


@contextmanager
def _opened(job_json: str, step: Step) -> Iterator[tuple[Workspace, Job]]:
    """Open the job's workspace. Kubeflow only names a failed task, so the cause is carried out in a file."""
    claim_process()
    job, title = Job.model_validate_json(job_json), _TITLES.get(step, step)
    with tempfile.TemporaryDirectory(prefix="clickgate-component-") as scratch:
        workspace = Workspace(job.root or Path(scratch), job.config)
        try:
            if job.code_version not in (None, code_version()):
                raise InputError(
                    f"This training was planned by clickgate {job.code_version}, but its {title} step has "
                    f"{code_version()}. Build kubeflow.image from the installed code, and train again."
                )
            job.report_started(workspace, step)
            is_resumable = workspace.has_shared_files and step in ("train", "prune")
            with checkpoints.mirrored(workspace, job.fingerprint) if is_resumable else nullcontext():
                yield workspace, job
        except ClickgateError as error:
            job.report_failure(workspace, error)
            raise SystemExit(1) from None
        except Exception as error:
            cause = ClickgateError(f"The {title} step failed: {type(error).__name__}: {error}")
            job.report_failure(workspace, cause)
            raise


def _features(workspace: Workspace) -> FeastStore:
    return FeastStore(workspace, catch_up=False, workers=workers_for(workspace))


def _paths(*artifacts: Artifact) -> list[Path]:
    return [Path(artifact.path) for artifact in artifacts]


def _report(
    workspace: Workspace, job: Job, step: Step, made: Artifact, metrics: Metrics, values: Mapping[str, float]
) -> None:
    _log(metrics, values)
    job.report_finished(workspace, step, Finished(address=made.uri, metrics=dict(values)))


def _log(metrics: Metrics, values: Mapping[str, float]) -> None:
    for name, value in values.items():
        metrics.log_metric(name, value)

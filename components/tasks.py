"""What each Kubeflow component does with its artifacts: open the job, run one step, report on it."""

import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path

from kfp.dsl import Artifact, Metrics

from clickgate.components.champion import predecessor_named, predecessor_of
from clickgate.config import Config
from clickgate.errors import ClickgateError, InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.integrations.ray import builder_for, workers_for
from clickgate.registry import marks
from clickgate.runtime.importing import claim_process
from clickgate.storage.files import Files
from clickgate.storage.stores import Storage
from clickgate.training import checkpoint_copies, steps
from clickgate.training.data import building
from clickgate.training.data.split import partitions_within
from clickgate.training.identity import code_version
from clickgate.training.job import FinishedStep, Job, Step

logger = logging.getLogger(__name__)

_TITLES = {"build_dataset": "data set", "compile_model": "compile"}


def build_dataset(job_json: str, dataset: Artifact, metrics: Metrics) -> None:
    with _opened(job_json, "build_dataset") as (storage, job):
        logger.info("Building the data set")
        features, champion = _features(storage, job.config), predecessor_of(storage, job)
        rows = steps.build_dataset(storage, features, job, champion, Path(dataset.path))
        logger.info(f"{rows['train_rows']:,} rows to train on and {rows['validation_rows']:,} to validate")
        _report(storage.files, job, "build_dataset", dataset, metrics, rows)


def train(job_json: str, dataset: Artifact, dense: Artifact, metrics: Metrics) -> None:
    with _opened(job_json, "train") as (storage, job):
        logger.info(f"Training {job.config.model}")
        found = steps.train(
            job,
            builder_for(storage, job.config),
            predecessor_of(storage, job),
            *_paths(dataset, dense),
            checkpoints=checkpoint_copies.folder_of(storage, job.fingerprint),
            join_all_rows=lambda folder: building.build_dataset(
                storage, job.config, _features(storage, job.config), folder, job.data.boundaries
            ),
        )
        _report(storage.files, job, "train", dense, metrics, found)


def prune(job_json: str, dataset: Artifact, dense: Artifact, pruned: Artifact, metrics: Metrics) -> None:
    with _opened(job_json, "prune") as (storage, job):
        logger.info("Pruning")
        found = steps.prune(
            job,
            builder_for(storage, job.config),
            predecessor_named(storage, steps.started_from(Path(dense.path))),
            *_paths(dataset, dense, pruned),
            checkpoints=checkpoint_copies.folder_of(storage, job.fingerprint),
        )
        _report(storage.files, job, "prune", pruned, metrics, found)


def compile_model(
    job_json: str, dataset: Artifact, dense: Artifact, pruned: Artifact, candidate: Artifact, metrics: Metrics
) -> None:
    with _opened(job_json, "compile_model") as (storage, job):
        catches_up = job.config.training.catch_up
        logger.info("Catching up on the validation rows, and compiling" if catches_up else "Compiling")
        origin = predecessor_named(storage, steps.started_from(Path(dense.path)))
        read = partitions_within(storage.ledger, job.data.boundaries)
        found = steps.compile_candidate(job, origin, read, *_paths(dataset, dense, pruned, candidate))
        _report(storage.files, job, "compile_model", candidate, metrics, found)


def gate(job_json: str, candidate: Artifact, verdict: Artifact, metrics: Metrics) -> None:
    with _opened(job_json, "gate") as (storage, job):
        from clickgate.registry import registering

        logger.info("Judging on the holdout")
        features = _features(storage, job.config)
        # It is not reported as finished: a rerun must judge against the champion of its own moment.
        _log(metrics, registering.gate(storage, job.config, features, *_paths(candidate, verdict)))


def register(job_json: str, candidate: Artifact, verdict: Artifact) -> str:
    with _opened(job_json, "register") as (storage, job):
        from clickgate.registry import registering

        marks.require_no_removal_since(storage, job.data.removals)
        return registering.register(storage, Path(candidate.path), Path(verdict.path), job.fingerprint)


@contextmanager
def _opened(job_json: str, step: Step) -> Iterator[tuple[Storage, Job]]:
    """Open the job's stores. Kubeflow only names a failed task, so the cause is carried out in a file."""
    claim_process()
    job, title = Job.model_validate_json(job_json), _TITLES.get(step, step)
    with tempfile.TemporaryDirectory(prefix="clickgate-component-") as scratch:
        storage = Storage.of(job.root or Path(scratch), job.config)
        try:
            if job.code_version != code_version():
                raise InputError(
                    f"This training was planned by clickgate {job.code_version}, but its {title} step has "
                    f"{code_version()}. Build kubeflow.image from the installed code, and train again."
                )
            job.report_started(storage.files, step)
            is_resumable = storage.has_shared_files and step in ("train", "prune")
            with (
                _collected_warnings() as warnings,
                checkpoint_copies.mirrored(storage, job.fingerprint) if is_resumable else nullcontext(),
            ):
                yield storage, job
            if warnings:
                job.report_warnings(storage.files, step, warnings)
        except ClickgateError as error:
            job.report_failure(storage.files, error)
            raise SystemExit(1) from None
        except Exception as error:
            cause = ClickgateError(f"The {title} step failed: {type(error).__name__}: {error}")
            job.report_failure(storage.files, cause)
            raise


@contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """Yield a list that gains each warning which this process, its ranks or its workers log meanwhile."""
    warnings: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            warnings.append(record.getMessage().removeprefix("Warning: "))

    logging.getLogger("clickgate").addHandler(collector := Collector(logging.WARNING))
    try:
        yield warnings
    finally:
        logging.getLogger("clickgate").removeHandler(collector)


def _features(storage: Storage, config: Config) -> FeastStore:
    return FeastStore(storage, config, publishes=False, workers=workers_for(storage, config.compute))


def _paths(*artifacts: Artifact) -> list[Path]:
    return [Path(artifact.path) for artifact in artifacts]


def _report(
    files: Files, job: Job, step: Step, made: Artifact, metrics: Metrics, values: Mapping[str, float]
) -> None:
    _log(metrics, values)
    job.report_finished(files, step, FinishedStep(address=made.uri, metrics=dict(values)))


def _log(metrics: Metrics, values: Mapping[str, float]) -> None:
    for name, value in values.items():
        metrics.log_metric(name, value)

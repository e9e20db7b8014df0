"""What each Kubeflow component does with its artifacts: open the job, run one step, log its metrics."""

from collections.abc import Mapping
from pathlib import Path

from kfp.dsl import Artifact, Metrics

from clickgate.progress import say
from components.job import component


def build_dataset(job_json: str, dataset: Artifact, metrics: Metrics) -> None:
    with component(job_json, "data set") as (workspace, job):
        from components import data

        say("Building the data set")
        summary = data.build_dataset(workspace, Path(dataset.path), job.boundaries).summary
        say(f"{summary.train_rows:,} rows to train on and {summary.validation_rows:,} to validate")
        _log(metrics, {"train_rows": summary.train_rows, "validation_rows": summary.validation_rows})


def train(job_json: str, dataset: Artifact, dense: Artifact, metrics: Metrics) -> None:
    with component(job_json, "train") as (workspace, job):
        from components import modelling

        say(f"Training {job.config.model}")
        _log(metrics, modelling.train(workspace, job, *_paths(dataset, dense)))


def prune(job_json: str, dataset: Artifact, dense: Artifact, pruned: Artifact, metrics: Metrics) -> None:
    with component(job_json, "prune") as (workspace, job):
        from components import modelling

        say("Pruning")
        _log(metrics, modelling.prune(workspace, job, *_paths(dataset, dense, pruned)))


def compile_model(
    job_json: str, dataset: Artifact, dense: Artifact, pruned: Artifact, candidate: Artifact, metrics: Metrics
) -> None:
    with component(job_json, "compile") as (workspace, job):
        from components import modelling

        say("Compiling")
        _log(metrics, modelling.compile_candidate(workspace, job, *_paths(dataset, dense, pruned, candidate)))


def gate(job_json: str, candidate: Artifact, verdict: Artifact, metrics: Metrics) -> None:
    with component(job_json, "gate") as (workspace, _):
        from components import registering

        say("Judging on the holdout")
        _log(metrics, registering.gate(workspace, *_paths(candidate, verdict)))


def register(job_json: str, candidate: Artifact, verdict: Artifact) -> str:
    with component(job_json, "register") as (workspace, job):
        from components import registering

        return registering.register(workspace, Path(candidate.path), Path(verdict.path), job.fingerprint)


def _paths(*artifacts: Artifact) -> list[Path]:
    return [Path(artifact.path) for artifact in artifacts]


def _log(metrics: Metrics, values: Mapping[str, float]) -> None:
    for name, value in values.items():
        metrics.log_metric(name, value)

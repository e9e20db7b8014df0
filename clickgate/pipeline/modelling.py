"""The train, prune and compile steps of a job: a builder's work, and a version's record of it."""

from pathlib import Path

import polars as pl

from clickgate.config.schema import ID, SCORE, TIME
from clickgate.config.values import Frozen
from clickgate.features.dataset import Dataset, Part
from clickgate.features.split import partitions_within
from clickgate.pipeline.builders import builder_for
from clickgate.pipeline.identity import code_version, model_settings
from clickgate.pipeline.job import Job
from clickgate.registry import deployments, versions
from clickgate.registry.manifest import (
    DENSE_WEIGHTS_FILE,
    IN_VALIDATION,
    MANIFEST_FILE,
    MODEL_FILE,
    REFERENCE_FILE,
    Lineage,
    Manifest,
    Pruned,
)
from clickgate.storage.workspace import Workspace

_REFERENCE_ROWS_A_PART = 15_000
_OUTCOME_FILE = "outcome.json"


class _Trained(Frozen):
    facts: dict[str, float]
    started_from: str | None


def train(workspace: Workspace, job: Job, data: Path, out: Path) -> dict[str, float]:
    out.mkdir(parents=True, exist_ok=True)
    donor, start = _warm_start_donor(workspace), out / "warm-start.safetensors"
    if donor:
        start.write_bytes(versions.read_file(workspace, donor, DENSE_WEIGHTS_FILE))
    facts = builder_for(job.config).train(
        Dataset.open(data), job.config, out, start if donor else None, _checkpoints(workspace, job)
    )
    start.unlink(missing_ok=True)
    trained = _Trained(facts=facts, started_from=donor.name if donor else None)
    (out / _OUTCOME_FILE).write_text(trained.model_dump_json(), encoding="utf-8")
    return facts


def prune(workspace: Workspace, job: Job, data: Path, dense: Path, out: Path) -> dict[str, float]:
    out.mkdir(parents=True, exist_ok=True)
    pruned = builder_for(job.config).prune(
        Dataset.open(data), job.config, dense, out, _checkpoints(workspace, job)
    )
    (out / _OUTCOME_FILE).write_text(pruned.model_dump_json(), encoding="utf-8")
    return pruned.facts | {f"sparsity_{part}": share for part, share in pruned.sparsity.items()}


def compile_candidate(
    workspace: Workspace, job: Job, data: Path, dense: Path, pruned: Path, out: Path
) -> dict[str, float]:
    """Fill `out` with all the files of a version."""
    from clickgate.scoring.model import load

    out.mkdir(parents=True, exist_ok=True)
    builder_for(job.config).compile(dense, pruned, out)
    dataset, model = Dataset.open(data), load(out / MODEL_FILE)
    reference = _sample(dataset, job.config.seed)
    reference.with_columns(pl.Series(SCORE, model.score(reference))).write_parquet(out / REFERENCE_FILE)
    manifest = _manifest(
        workspace,
        job,
        dataset,
        _Trained.model_validate_json((dense / _OUTCOME_FILE).read_bytes()),
        Pruned.model_validate_json((pruned / _OUTCOME_FILE).read_bytes()),
    )
    (out / MANIFEST_FILE).write_text(manifest.model_dump_json(), encoding="utf-8")
    return {"weight_bytes": model.weight_bytes, "vocabulary_bytes": model.vocabulary_bytes}


def _checkpoints(workspace: Workspace, job: Job) -> Path:
    """It outlives a killed run, so the rerun resumes."""
    return workspace.state("checkpoints") / job.fingerprint


def _warm_start_donor(workspace: Workspace) -> versions.Version | None:
    name = deployments.current(workspace).state.champion
    if name is None or not workspace.config.training.warm_start:
        return None
    champion = versions.get(workspace, name)
    fits = champion.manifest.family == workspace.config.model
    return champion if fits and DENSE_WEIGHTS_FILE in champion.manifest.checksums else None


def _sample(dataset: Dataset, seed: int) -> pl.DataFrame:
    sizes: dict[Part, int] = {
        "train": dataset.summary.train_rows,
        "validation": dataset.summary.validation_rows,
    }
    return pl.concat(
        frame.sample(fraction=min(_REFERENCE_ROWS_A_PART / rows, 1), seed=seed)
        .sort(TIME, ID)
        .with_columns(pl.lit(part == "validation").alias(IN_VALIDATION))
        for part, rows in sizes.items()
        for frame in dataset.frames(part)
    )


def _manifest(workspace: Workspace, job: Job, dataset: Dataset, dense: _Trained, pruned: Pruned) -> Manifest:
    summary = dataset.summary
    # Weights that were inherited bring what they have seen with them.
    inherited = [versions.get(workspace, dense.started_from).manifest] if dense.started_from else []
    return Manifest(
        family=job.config.model,
        log_schema=dataset.schema,
        seen_through=max([summary.seen_through, *(manifest.seen_through for manifest in inherited)]),
        lineage=Lineage(
            code_version=code_version(),
            seed=job.config.seed,
            settings=model_settings(job.config),
            partitions=tuple(partition.path for partition in partitions_within(workspace, job.boundaries)),
            train_rows=summary.train_rows,
            validation_rows=summary.validation_rows,
            first_time=summary.first_time,
            started_from=dense.started_from,
        ),
        stages=pruned.stages,
        sparsity=pruned.sparsity,
        facts=dense.facts | pruned.facts,
    )

"""The train, prune and compile steps. Each reads folders and fills one."""

import shutil
from pathlib import Path

import polars as pl

from clickgate import __version__
from clickgate.config.schema import ID, TIME
from clickgate.config.values import Frozen
from clickgate.features.dataset import Dataset, Part
from clickgate.features.split import partitions_within
from clickgate.importing import large_imports
from clickgate.registry import deployments, versions
from clickgate.registry.manifest import (
    DENSE_WEIGHTS_FILE,
    IN_VALIDATION,
    MANIFEST_FILE,
    MODEL_FILE,
    PARENT_FILE,
    PRUNED_WEIGHTS_FILE,
    REFERENCE_FILE,
    SCORE,
    Lineage,
    Manifest,
    Stage,
)
from clickgate.workspace import Workspace
from components.job import Job, model_settings

_REFERENCE_ROWS_A_PART = 15_000
_OUTCOME_FILE = "outcome.json"


class _Outcome(Frozen):
    """What a step learned, for the manifest."""

    facts: dict[str, float] = {}
    stages: tuple[Stage, ...] = ()
    sparsity: dict[str, float] = {}
    started_from: str | None = None

    def write(self, folder: Path) -> dict[str, float]:
        (folder / _OUTCOME_FILE).write_text(self.model_dump_json(), encoding="utf-8")
        return self.facts | {f"sparsity_{part}": share for part, share in self.sparsity.items()}

    @classmethod
    def read(cls, folder: Path) -> "_Outcome":
        return cls.model_validate_json((folder / _OUTCOME_FILE).read_bytes())


def checkpoints(workspace: Workspace, job: Job) -> Path:
    """It outlives a killed run, so the rerun resumes."""
    return workspace.state("checkpoints") / job.fingerprint


def train(workspace: Workspace, job: Job, data: Path, out: Path) -> dict[str, float]:
    dataset, config = Dataset.open(data), job.config
    out.mkdir(parents=True, exist_ok=True)
    if config.model == "fm-ftrl":
        from clickgate.online.fit import fit as fit_ftrl

        return _Outcome(facts=fit_ftrl(dataset, config, out)).write(out)

    with large_imports():
        from clickgate.models.fit import fit

    donor = _warm_start_donor(workspace)
    start = out / "warm-start.safetensors"
    if donor:
        start.write_bytes(versions.read_file(workspace, donor, DENSE_WEIGHTS_FILE))
    facts = fit(
        dataset, config, out, start_from=start if donor else None, checkpoints=checkpoints(workspace, job)
    )
    start.unlink(missing_ok=True)
    return _Outcome(facts=facts, started_from=donor.name if donor else None).write(out)


def prune(workspace: Workspace, job: Job, data: Path, dense: Path, out: Path) -> dict[str, float]:
    out.mkdir(parents=True, exist_ok=True)
    if job.config.model == "fm-ftrl":  # its L1 penalty has already pruned it
        return _Outcome().write(out)

    with large_imports():
        from clickgate.pruning import stages

    pruned = stages.prune(Dataset.open(data), dense, job.config, out, checkpoints=checkpoints(workspace, job))
    return _Outcome(facts=pruned.facts, stages=pruned.stages, sparsity=pruned.sparsity).write(out)


def compile_candidate(
    workspace: Workspace, job: Job, data: Path, dense: Path, pruned: Path, out: Path
) -> dict[str, float]:
    """Fill `out` with all the files of a version."""
    from clickgate.scoring.model import load

    out.mkdir(parents=True, exist_ok=True)
    if job.config.model == "fm-ftrl":
        shutil.copyfile(dense / MODEL_FILE, out / MODEL_FILE)
    else:
        with large_imports():
            from clickgate.models.export import compile_weights

        for weights, name in (
            (dense / DENSE_WEIGHTS_FILE, PARENT_FILE),
            (pruned / PRUNED_WEIGHTS_FILE, MODEL_FILE),
        ):
            compile_weights(weights, out / name)
            shutil.copyfile(weights, out / weights.name)

    dataset, model = Dataset.open(data), load(out / MODEL_FILE)
    reference = _sample(dataset, job.config.seed)
    reference.with_columns(pl.Series(SCORE, model.score(reference))).write_parquet(out / REFERENCE_FILE)
    manifest = _manifest(workspace, job, dataset, _Outcome.read(dense), _Outcome.read(pruned))
    (out / MANIFEST_FILE).write_text(manifest.model_dump_json(), encoding="utf-8")
    return {"weight_bytes": model.weight_bytes, "vocabulary_bytes": model.vocabulary_bytes}


def _warm_start_donor(workspace: Workspace) -> versions.Version | None:
    name = deployments.current(workspace).state.champion
    if name is None or not workspace.config.training.warm_start:
        return None
    champion = versions.get(workspace, name)
    return champion if champion.manifest.family == workspace.config.model else None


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


def _manifest(
    workspace: Workspace, job: Job, dataset: Dataset, dense: _Outcome, pruned: _Outcome
) -> Manifest:
    summary = dataset.summary
    # Weights that were inherited bring what they have seen with them.
    inherited = [versions.get(workspace, dense.started_from).manifest] if dense.started_from else []
    return Manifest(
        family=job.config.model,
        log_schema=dataset.schema,
        seen_through=max([summary.seen_through, *(manifest.seen_through for manifest in inherited)]),
        lineage=Lineage(
            code_version=__version__,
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

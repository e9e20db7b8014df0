"""The steps of a training run up to the gate: data set, train, prune and compile.

Each reads the folders that earlier steps filled, fills `out`, and returns its metrics.
"""

import io
import logging
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from clickgate.config.schema import TIME
from clickgate.config.values import Frozen
from clickgate.features.store import FeatureStore
from clickgate.storage.manifest import (
    DENSE_WEIGHTS_FILE,
    EARLIER_FILE,
    MANIFEST_FILE,
    MODEL_FILE,
    PRUNED_WEIGHTS_FILE,
    REFERENCE_FILE,
    Lineage,
    Manifest,
    Onset,
    Pruned,
)
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage
from clickgate.training.builders import Builder, builder_for, curve_in
from clickgate.training.continuing import Predecessor, continue_champion
from clickgate.training.data import building as datasets
from clickgate.training.data.dataset import Dataset
from clickgate.training.identity import model_settings
from clickgate.training.job import Job
from clickgate.training.older_rows import choose_older_share, thinned

logger = logging.getLogger(__name__)

_OUTCOME_FILE = "outcome.json"
_OWN_DATA = "data"
"""Where the train step used other rows than it was given, it leaves them here for the later steps."""


class _TrainOutcome(Frozen):
    """What the train step tells the later ones."""

    facts: dict[str, float]
    onsets: tuple[Onset, ...]
    started_from: str | None
    continued: bool = False


def build_dataset(
    storage: Storage, features: FeatureStore, job: Job, champion: Predecessor | None, out: Path
) -> dict[str, float]:
    """Join the rows to learn: those that are new to `champion` if the job continues it, and otherwise all."""
    config, boundaries = job.config, job.data.boundaries
    if champion and job.data.continues:
        dataset = datasets.build_new_rows(storage, config, features, out, boundaries, champion.manifest)
    else:
        dataset = datasets.build_dataset(storage, config, features, out, boundaries)
    return {"train_rows": dataset.rows("train"), "validation_rows": dataset.rows("validation")}


def train(
    job: Job,
    builder: Builder,
    champion: Predecessor | None,
    data: Path,
    out: Path,
    *,
    checkpoints: Path,
    join_all_rows: Callable[[Path], Dataset],
) -> dict[str, float]:
    """Continue `champion`, or train in full. `join_all_rows` is called only if continuing it fails."""
    out.mkdir(parents=True, exist_ok=True)
    dataset, trained = Dataset.open(data), None
    if champion and job.data.continues:
        if facts := continue_champion(champion, dataset, job.config, out):
            trained = _TrainOutcome(
                facts=facts, onsets=job.data.onsets, started_from=champion.name, continued=True
            )
        else:
            dataset = join_all_rows(out / _OWN_DATA)
    trained = trained or _train_in_full(job, builder, champion, dataset, out, checkpoints)
    (out / _OUTCOME_FILE).write_text(trained.model_dump_json(), encoding="utf-8")
    return trained.facts


def started_from(dense: Path) -> str | None:
    """The version whose weights the train step started from. The later steps take it as `origin`."""
    return _train_outcome(dense).started_from


def prune(
    job: Job,
    builder: Builder,
    origin: Predecessor | None,
    data: Path,
    dense: Path,
    out: Path,
    *,
    checkpoints: Path,
) -> dict[str, float]:
    """Prune the dense model. A continued champion is pruned already, and is passed on as it is."""
    out.mkdir(parents=True, exist_ok=True)
    if origin and _train_outcome(dense).continued:
        shutil.copyfile(dense / PRUNED_WEIGHTS_FILE, out / PRUNED_WEIGHTS_FILE)
        pruned = Pruned(sparsity=origin.manifest.sparsity)
    else:
        pruned = builder.prune(_dataset(data, dense), job.config, dense, out, checkpoints)
    (out / _OUTCOME_FILE).write_text(pruned.model_dump_json(), encoding="utf-8")
    return pruned.facts | {f"sparsity_{part}": share for part, share in pruned.sparsity.items()}


def compile_candidate(
    job: Job,
    origin: Predecessor | None,
    partitions: Sequence[Partition],
    data: Path,
    dense: Path,
    pruned: Path,
    out: Path,
) -> dict[str, float]:
    """Catch up on the validation rows, and fill `out` with all the files of a version.

    `partitions` are those that the job's rows came from, for the version's lineage.
    """
    from clickgate.scoring.model import load
    from clickgate.training.reference import reference_sample

    out.mkdir(parents=True, exist_ok=True)
    trained, dataset = _train_outcome(dense), _dataset(data, dense)
    outcome = Pruned.model_validate_json((pruned / _OUTCOME_FILE).read_bytes())
    builder_for(job.config).finish(dataset, job.config, dense, pruned, outcome.sparsity, out)
    caught_up = (out / EARLIER_FILE).exists()
    manifest = _manifest(job, origin, partitions, dataset, trained, outcome, caught_up=caught_up)
    manifest = manifest.model_copy(update={"curve": curve_in(dense)})
    (out / MANIFEST_FILE).write_text(manifest.model_dump_json(), encoding="utf-8")
    model, inherited = load(out / MODEL_FILE), None
    if origin and trained.continued:
        inherited = pl.read_parquet(io.BytesIO(origin.read_file(REFERENCE_FILE)))
    reference_sample(dataset, manifest.lineage, model, inherited).write_parquet(out / REFERENCE_FILE)
    return {"weight_bytes": model.weight_bytes, "vocabulary_bytes": model.vocabulary_bytes}


def _train_in_full(
    job: Job, builder: Builder, champion: Predecessor | None, dataset: Dataset, out: Path, checkpoints: Path
) -> _TrainOutcome:
    config, scratch, onsets = job.config, out / "scratch", job.data.onsets
    scratch.mkdir(exist_ok=True)
    weights = scratch / "warm-start.safetensors"
    donor = _warm_start(champion, config.model, weights) if champion and config.training.warm_start else None

    def fit(rows: Dataset, folder: Path, start: Path | None = None) -> dict[str, float]:
        start = start or (weights if donor else None)
        return builder.train(rows, config, folder, start, checkpoints / folder.name)

    if job.data.open_onset:
        onsets, made, facts = choose_older_share(dataset, config, onsets, job.data.open_onset, scratch, fit)
    else:
        made = scratch / "dense"
        facts = fit(thinned(dataset, onsets, config.seed, made / _OWN_DATA), made)
    for path in list(made.iterdir()):
        shutil.rmtree(out / path.name, ignore_errors=True)
        path.replace(out / path.name)
    shutil.rmtree(scratch)
    return _TrainOutcome(facts=facts, onsets=onsets, started_from=donor)


def _train_outcome(dense: Path) -> _TrainOutcome:
    return _TrainOutcome.model_validate_json((dense / _OUTCOME_FILE).read_bytes())


def _dataset(data: Path, dense: Path) -> Dataset:
    return Dataset.open(dense / _OWN_DATA if (dense / _OWN_DATA).exists() else data)


def _warm_start(champion: Predecessor, family: str, target: Path) -> str | None:
    """Write the champion's weights to `target` and return its name, if training can start from them."""
    kept = [file for file in (DENSE_WEIGHTS_FILE, PRUNED_WEIGHTS_FILE) if file in champion.manifest.checksums]
    if champion.manifest.family != family or not kept:
        return None
    if champion.objection:
        logger.info(f"{champion.objection}, so training starts afresh")
        return None
    target.write_bytes(champion.read_file(kept[0]))
    return champion.name


def _manifest(
    job: Job,
    origin: Predecessor | None,
    partitions: Sequence[Partition],
    dataset: Dataset,
    dense: _TrainOutcome,
    pruned: Pruned,
    *,
    caught_up: bool,
) -> Manifest:
    summary = dataset.summary
    # Weights that were inherited bring what they have seen with them.
    inherited = [origin.manifest] if origin else []
    earlier = [manifest.lineage for manifest in inherited if dense.continued]
    seen_through = max([summary.seen_through, *(manifest.seen_through for manifest in inherited)])
    read = [partition.path for partition in partitions]
    fitted_rows = summary.train_rows + caught_up * summary.validation_rows
    return Manifest(
        family=job.config.model,
        log_schema=job.config.log_schema,
        seen_through=seen_through,
        lineage=Lineage(
            code_version=job.code_version,
            seed=job.config.seed,
            settings=model_settings(job.config),
            partitions=tuple(dict.fromkeys([*(path for one in earlier for path in one.partitions), *read])),
            train_rows=summary.train_rows,
            validation_rows=summary.validation_rows,
            first_time=min([summary.first_time, *(one.first_time for one in earlier)]),
            started_from=dense.started_from,
            continued=dense.continued,
            fitted_rows=fitted_rows + sum(one.fitted_rows or 0 for one in earlier),
            fitted_through=seen_through
            if caught_up
            else dataset.scan("train").select(TIME).max().collect().item(),
            onsets=dense.onsets,
            side_removals=job.data.side_removals,
            event_spans=summary.event_spans,
        ),
        stages=pruned.stages,
        sparsity=pruned.sparsity,
        facts=dense.facts | pruned.facts,
        has_earlier=caught_up,
    )

"""A job's steps up to the gate: a builder's work, and a version's record of it."""

import io
import logging
import shutil
from collections.abc import Callable
from pathlib import Path

import polars as pl

from clickgate.components import checkpoint_copies
from clickgate.components.job import Job
from clickgate.config import Config
from clickgate.config.schema import TIME
from clickgate.config.values import Frozen
from clickgate.features.store import FeatureStore
from clickgate.registry import deployments, versions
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
from clickgate.storage.stores import Storage
from clickgate.training.builders import Builder, builder_for, curve_in
from clickgate.training.continuing import continue_champion
from clickgate.training.data import building as datasets
from clickgate.training.data.dataset import Dataset
from clickgate.training.data.older_rows import choose_older_share, thinned
from clickgate.training.data.split import partitions_within
from clickgate.training.identity import code_version, model_settings

logger = logging.getLogger(__name__)

_OUTCOME_FILE = "outcome.json"
_OWN_DATA = "data"
"""Where the train step used other rows than it was given, it leaves them here for the later steps."""


class _Trained(Frozen):
    facts: dict[str, float]
    onsets: tuple[Onset, ...]
    started_from: str | None
    continued: bool = False


def build_dataset(
    storage: Storage, config: Config, features: FeatureStore, job: Job, out: Path
) -> dict[str, float]:
    if job.data.continues:
        champion = _whole_manifest(storage, job.data.continues)
        summary = datasets.build_new_rows(
            storage, config, features, out, job.data.boundaries, champion
        ).summary
    else:
        summary = datasets.build_dataset(storage, config, features, out, job.data.boundaries).summary
    return {"train_rows": summary.train_rows, "validation_rows": summary.validation_rows}


def train(
    storage: Storage,
    config: Config,
    features: Callable[[], FeatureStore],
    job: Job,
    data: Path,
    out: Path,
    builder: Builder,
) -> dict[str, float]:
    """`features` is opened only if continuing the champion fails, and all rows are needed after all."""
    out.mkdir(parents=True, exist_ok=True)
    dataset, trained, name = Dataset.open(data), None, job.data.continues
    if name:
        if facts := continue_champion(storage, versions.get(storage.ledger, name), dataset, job.config, out):
            trained = _Trained(facts=facts, onsets=job.data.onsets, started_from=name, continued=True)
        else:
            dataset = datasets.build_dataset(
                storage, config, features(), out / _OWN_DATA, job.data.boundaries
            )
    trained = trained or _train_in_full(storage, config, job, dataset, out, builder)
    (out / _OUTCOME_FILE).write_text(trained.model_dump_json(), encoding="utf-8")
    return trained.facts


def prune(
    storage: Storage, job: Job, data: Path, dense: Path, out: Path, builder: Builder
) -> dict[str, float]:
    out.mkdir(parents=True, exist_ok=True)
    trained = _Trained.model_validate_json((dense / _OUTCOME_FILE).read_bytes())
    if trained.continued and trained.started_from:
        shutil.copyfile(dense / PRUNED_WEIGHTS_FILE, out / PRUNED_WEIGHTS_FILE)
        pruned = Pruned(sparsity=versions.get(storage.ledger, trained.started_from).manifest.sparsity)
    else:
        pruned = builder.prune(
            _dataset(data, dense),
            job.config,
            dense,
            out,
            checkpoint_copies.folder_of(storage, job.fingerprint),
        )
    (out / _OUTCOME_FILE).write_text(pruned.model_dump_json(), encoding="utf-8")
    return pruned.facts | {f"sparsity_{part}": share for part, share in pruned.sparsity.items()}


def compile_candidate(
    storage: Storage, job: Job, data: Path, dense: Path, pruned: Path, out: Path
) -> dict[str, float]:
    """Catch up on the validation rows, and fill `out` with all the files of a version."""
    from clickgate.scoring.model import load
    from clickgate.training.reference import reference_sample

    out.mkdir(parents=True, exist_ok=True)
    trained = _Trained.model_validate_json((dense / _OUTCOME_FILE).read_bytes())
    outcome = Pruned.model_validate_json((pruned / _OUTCOME_FILE).read_bytes())
    dataset = _dataset(data, dense)
    builder_for(job.config).finish(dataset, job.config, dense, pruned, outcome.sparsity, out)
    manifest = _manifest(storage, job, dataset, trained, outcome, caught_up=(out / EARLIER_FILE).exists())
    manifest = manifest.model_copy(update={"curve": curve_in(dense)})
    (out / MANIFEST_FILE).write_text(manifest.model_dump_json(), encoding="utf-8")
    model, inherited = load(out / MODEL_FILE), None
    if trained.continued and trained.started_from:
        content = versions.read_file(
            storage.files, versions.get(storage.ledger, trained.started_from), REFERENCE_FILE
        )
        inherited = pl.read_parquet(io.BytesIO(content))
    reference_sample(dataset, manifest.lineage, model, inherited).write_parquet(out / REFERENCE_FILE)
    return {"weight_bytes": model.weight_bytes, "vocabulary_bytes": model.vocabulary_bytes}


def _train_in_full(
    storage: Storage, config: Config, job: Job, dataset: Dataset, out: Path, builder: Builder
) -> _Trained:
    scratch, onsets = out / "scratch", job.data.onsets
    scratch.mkdir(exist_ok=True)
    donor = _warm_start(storage, config, scratch / "warm-start.safetensors")

    def fit(rows: Dataset, folder: Path, start: Path | None = None) -> dict[str, float]:
        start = start or (scratch / "warm-start.safetensors" if donor else None)
        return builder.train(
            rows, config, folder, start, checkpoint_copies.folder_of(storage, job.fingerprint) / folder.name
        )

    if job.data.open_onset:
        onsets, made, facts = choose_older_share(dataset, config, onsets, job.data.open_onset, scratch, fit)
    else:
        made = scratch / "dense"
        facts = fit(thinned(dataset, onsets, config.seed, made / _OWN_DATA), made)
    for path in list(made.iterdir()):
        shutil.rmtree(out / path.name, ignore_errors=True)
        path.replace(out / path.name)
    shutil.rmtree(scratch)
    return _Trained(facts=facts, onsets=onsets, started_from=donor)


def _whole_manifest(storage: Storage, name: str) -> Manifest:
    return versions.whole_manifest(storage.files, versions.get(storage.ledger, name))


def _dataset(data: Path, dense: Path) -> Dataset:
    return Dataset.open(dense / _OWN_DATA if (dense / _OWN_DATA).exists() else data)


def _warm_start(storage: Storage, config: Config, target: Path) -> str | None:
    """Write the champion's weights to `target` and return its name, if training is to start from them."""
    name = deployments.current(storage.ledger).state.champion
    if name is None or not config.training.warm_start:
        return None
    champion = versions.get(storage.ledger, name)
    kept = [file for file in (DENSE_WEIGHTS_FILE, PRUNED_WEIGHTS_FILE) if file in champion.manifest.checksums]
    if champion.manifest.family != config.model or not kept:
        return None
    if versions.has_learned_erased_rows(storage.ledger, champion):
        logger.info(f"{champion.name} learned from rows that have been erased, so training starts afresh")
        return None
    target.write_bytes(versions.read_file(storage.files, champion, kept[0]))
    return name


def _manifest(
    storage: Storage, job: Job, dataset: Dataset, dense: _Trained, pruned: Pruned, *, caught_up: bool
) -> Manifest:
    summary = dataset.summary
    # Weights that were inherited bring what they have seen with them.
    inherited = [_whole_manifest(storage, dense.started_from)] if dense.started_from else []
    earlier = [manifest.lineage for manifest in inherited if dense.continued]
    seen_through = max([summary.seen_through, *(manifest.seen_through for manifest in inherited)])
    read = [partition.path for partition in partitions_within(storage.ledger, job.data.boundaries)]
    fitted_rows = summary.train_rows + caught_up * summary.validation_rows
    return Manifest(
        family=job.config.model,
        log_schema=job.config.log_schema,
        seen_through=seen_through,
        lineage=Lineage(
            code_version=code_version(),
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
        ),
        stages=pruned.stages,
        sparsity=pruned.sparsity,
        facts=dense.facts | pruned.facts,
        has_earlier=caught_up,
    )

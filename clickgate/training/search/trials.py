"""Trains a model under other settings, and compares it with today's on the same rows."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from clickgate.config import Config
from clickgate.config.changes import differences
from clickgate.config.loading import override
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.features.store import FeatureStore
from clickgate.ingestion.stored import stored_settings
from clickgate.objectives.comparing import Difference
from clickgate.objectives.metrics import Measures
from clickgate.scoring.model import CompiledModel, Scores
from clickgate.storage import partitions
from clickgate.storage.manifest import Onset
from clickgate.storage.stores import Storage
from clickgate.training.builders import builder_for, curve_in
from clickgate.training.data.building import build_dataset
from clickgate.training.data.dataset import Dataset
from clickgate.training.data.planning import PlannedRows
from clickgate.training.identity import model_settings
from clickgate.training.older_rows import choose_older_share, thinned
from clickgate.training.search.building import (
    assess,
    never_pruned,
    one_window_earlier,
    train_dense,
    train_pruned,
)
from clickgate.training.validation import Validation, gate_measure

logger = logging.getLogger(__name__)

_SHAPING = {
    "model",
    "seed",
    "derived",
    "columns",
    "objectives",
    "entities",
    "encoding",
    "training",
    "pruning",
    "ftrl",
}
"""The sections that change a model and leave its rows as they are."""


class FurtherResult(Frozen):
    """How a trial did on one further objective."""

    measures: Measures
    gain: Difference | None
    """The gain in AUC over today's settings (for RMSE, as a share), if they have the objective too."""


class Trial(Frozen):
    """One set of settings, trained and then measured on the validation rows."""

    name: str
    differs: dict[str, str]
    """How each setting differs from today's, by its dotted name."""
    model: str
    sparsity: dict[str, float]
    auc: float | None
    grouped_auc: float | None
    log_loss: float | None
    rmse: float | None
    measure: str
    """Which of those four the gate goes by."""
    gain: Difference | None
    """The gain in `measure` over today's settings (for RMSE, as a share), with a 95% interval by user."""
    objectives: dict[str, FurtherResult] = pydantic.Field({}, exclude_if=lambda results: not results)
    """The result on each further objective."""
    weight_bytes: int
    microseconds_per_row: float
    within_budget: bool
    """Whether it keeps to the gate's limits on size and speed."""
    curve: tuple[float, ...]
    """The measure after each epoch, on the rows that stopped the training."""
    settings: dict[str, Any]


def with_changes(storage: Storage, today: Config, changes: Mapping[str, Any], origin: str) -> Config:
    """Today's settings with `changes`. A change that would alter the rows is refused, naming `origin`."""
    config = override(today, changes, origin)
    changed = differences(today.model_dump(mode="json"), config.model_dump(mode="json"))
    fixed = [key for key in changed if key.partition(".")[0] not in _SHAPING or key == "training.where"]
    sides = (partitions.side_table(name) for name, entity in today.entities.items() if entity.fields)
    for kind in (partitions.LOG, *sides):
        fixed += stored_settings.differences(*(stored_settings.today(one, kind) for one in (today, config)))
    if fixed:
        raise InputError(
            f"{origin} changes {fixed[0]}, but a trial keeps today's rows and changes only the model and its "
            "fields. Change that in clickgate.yaml."
        )
    for name, entity in config.entities.items():
        if entity.fields and not partitions.last(storage.ledger, partitions.side_table(name)):
            raise InputError(f"{origin}: the side table of {name} is not stored. Ingest it with --entity.")
    return config


def is_within_budget(config: Config, weight_bytes: int, microseconds_per_row: float) -> bool:
    budget = config.gate
    return (
        weight_bytes <= 1e6 * budget.max_megabytes and microseconds_per_row <= budget.max_microseconds_per_row
    )


@dataclass
class Bench:
    """Trains trials on the same rows. Each stops early on the rows just before those that measure it."""

    storage: Storage
    today: Config
    features: FeatureStore
    rows: PlannedRows
    folder: Path
    pruned: bool = True
    warnings: list[str] = field(default_factory=list)
    _datasets: dict[str, tuple[Dataset, Dataset]] = field(default_factory=dict)
    _onsets: tuple[Onset, ...] | None = None

    def datasets(self, config: Config) -> tuple[Dataset, Dataset]:
        """The data set that trials learn from, and the one whose validation rows measure them."""
        key = config.log_schema.model_dump_json()
        if key not in self._datasets:
            folder = self.folder / f"data-{len(self._datasets)}"
            whole = build_dataset(self.storage, config, self.features, folder / "whole", self.rows.boundaries)
            earlier = one_window_earlier(whole, folder / "earlier")
            if self._onsets is None:
                self._onsets = self._choose_onsets(earlier, config)
            kept = thinned(earlier, self._onsets, self.today.seed, folder / "thinned")
            self._datasets[key] = kept, whole
        return self._datasets[key]

    def build(self, dataset: Dataset, config: Config) -> tuple[CompiledModel, dict[str, float]]:
        """Train a model and, if this bench prunes, prune it. Returns it with its sparsity."""
        if not self.pruned:
            return train_dense(dataset, never_pruned(config), self.folder / "model"), {}
        train_dense(dataset, config, self.folder / "model")
        return train_pruned(dataset, config, self.folder / "model")

    def compare(self, *named: tuple[str, Config]) -> Iterator[Trial]:
        """Train each in turn. The first is the one that the others are compared with."""
        validation, rival = Validation(self.datasets(named[0][1])[1], self.today), None
        if not validation.can_compare:
            raise InputError(
                "The validation rows lack clicks or non-clicks (for AUC by user, of any one user). "
                "Ingest a longer log."
            )
        for name, config in named:
            trial, scores = self._run(name, config, named[0][1], validation, rival)
            rival = scores if rival is None else rival
            yield trial

    def _run(
        self, name: str, config: Config, baseline: Config, validation: Validation, rival: Scores | None
    ) -> tuple[Trial, Scores]:
        logger.info(f"Trying {name}")
        earlier, whole = self.datasets(config)
        model, sparsity = self.build(earlier, config)
        shards = [model.score_objectives(frame) for frame in whole.frames("validation")]
        scores = {name: np.concatenate([shard[name] for shard in shards]) for name in model.objectives.names}
        main, found, own = (
            model.objective.name,
            assess(model, whole.frames("validation")),
            Validation(whole, config),
        )
        further = {}
        for objective in model.objectives.further:
            rows, theirs = own.rows.of(objective), (rival or {}).get(objective.name)
            gain = None
            if theirs is not None and rows.scarcest:
                gain = Difference.of(
                    (rows.quality(scores[objective.name]) - rows.quality(theirs)).estimate(rows.users)
                )
            further[objective.name] = FurtherResult(measures=rows.measure(scores[objective.name]), gain=gain)
        trial = Trial(
            name=name,
            differs=differences(*(one.model_dump(mode="json") for one in (baseline, config))),
            model=config.model,
            sparsity=sparsity,
            **validation.rows.measure(scores[main]).model_dump(
                include={"auc", "grouped_auc", "log_loss", "rmse"}
            ),
            measure=gate_measure(config),
            gain=None if rival is None else Difference.of(validation.gain(scores[main], rival[main])),
            objectives=further,
            weight_bytes=found.weight_bytes,
            microseconds_per_row=found.microseconds_per_row,
            within_budget=is_within_budget(config, found.weight_bytes, found.microseconds_per_row),
            curve=curve_in(self.folder / "model" / "dense"),
            settings=model_settings(config),
        )
        return trial, scores

    def _choose_onsets(self, dataset: Dataset, config: Config) -> tuple[Onset, ...]:
        """The champion's onsets and, after new drift, the share of older rows that training would choose."""
        _, onsets, time, is_new = self.rows
        if not (time and is_new):
            return onsets

        def train(rows: Dataset, out: Path, start: Path | None) -> dict[str, float]:
            return builder_for(config).train(rows, config, out, start, None)

        return choose_older_share(dataset, config, onsets, time, self.folder / "shares", train)[0]

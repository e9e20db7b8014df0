"""Trains a model under other settings, and compares it with today's on the same rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clickgate.config import Config
from clickgate.config.changes import differences
from clickgate.config.loading import override
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.features.dataset import Dataset
from clickgate.features.store import FeatureStore
from clickgate.gate.verdict import Difference
from clickgate.logs import partitions, stored_settings
from clickgate.measures.metrics import Floats
from clickgate.pipeline.builders import builder_for, curve_in
from clickgate.pipeline.data import build_dataset
from clickgate.pipeline.identity import model_settings
from clickgate.pipeline.older_rows import choose_older_share, thinned
from clickgate.pipeline.planning import PlannedRows
from clickgate.pipeline.stored_columns import require_usable
from clickgate.pipeline.validation import Validation, gate_measure, score_validation
from clickgate.registry.manifest import Onset
from clickgate.runtime.progress import say
from clickgate.scoring.model import CompiledModel
from clickgate.storage.workspace import Workspace
from clickgate.workbench.building import assess, one_window_earlier, train_dense, train_pruned

_SHAPING = {"model", "seed", "derived", "columns", "entities", "encoding", "training", "pruning", "ftrl"}
"""The sections that change a model and leave its rows as they are."""


class Trial(Frozen):
    name: str
    differs: dict[str, str]
    """From today's settings."""
    model: str
    sparsity: dict[str, float]
    auc: float | None
    grouped_auc: float | None
    log_loss: float | None
    rmse: float | None
    measure: str
    """Which of those four the gate goes by."""
    gain: Difference | None
    """Over today's settings, in `measure`; for RMSE, the share by which it is lower. 95%, paired by user."""
    weight_bytes: int
    microseconds_per_row: float
    within_budget: bool
    """The gate's, for size and speed."""
    curve: tuple[float, ...]
    """The measure after each epoch, on the rows that stopped the training."""
    settings: dict[str, Any]


def with_changes(workspace: Workspace, changes: Mapping[str, Any], origin: str) -> Workspace:
    """Changes after which the rows would not be today's are refused."""
    today, config = workspace.config, override(workspace.config, changes, origin)
    changed = differences(today.model_dump(mode="json"), config.model_dump(mode="json"))
    fixed = [key for key in changed if key.partition(".")[0] not in _SHAPING]
    sides = (partitions.side_table(name) for name, entity in today.entities.items() if entity.fields)
    for kind in (partitions.LOG, *sides):
        fixed += stored_settings.differences(*(stored_settings.today(one, kind) for one in (today, config)))
    if fixed:
        raise InputError(
            f"{origin} changes {fixed[0]}, but a trial keeps today's rows and changes only the model and its "
            "fields. Change that in clickgate.yaml."
        )
    for name, entity in config.entities.items():
        if entity.fields and not partitions.last(workspace, partitions.side_table(name)):
            raise InputError(f"{origin}: the side table of {name} is not stored. Ingest it with --entity.")
    require_usable(changed_workspace := workspace.with_config(config))
    return changed_workspace


def is_within_budget(config: Config, weight_bytes: int, microseconds_per_row: float) -> bool:
    budget = config.gate
    return (
        weight_bytes <= 1e6 * budget.max_megabytes and microseconds_per_row <= budget.max_microseconds_per_row
    )


@dataclass
class Bench:
    """Each trial is measured on the validation rows, and stops early on the rows just before them."""

    today: Workspace
    features: FeatureStore
    rows: PlannedRows
    folder: Path
    pruned: bool = True
    _datasets: dict[str, tuple[Dataset, Dataset]] = field(default_factory=dict)
    _onsets: tuple[Onset, ...] | None = None

    def datasets(self, workspace: Workspace) -> tuple[Dataset, Dataset]:
        """The one that trials learn from, and the one whose validation rows measure them."""
        key = workspace.config.log_schema.model_dump_json()
        if key not in self._datasets:
            folder = self.folder / f"data-{len(self._datasets)}"
            whole = build_dataset(workspace, self.features, folder / "whole", self.rows.boundaries)
            earlier = one_window_earlier(whole, folder / "earlier")
            if self._onsets is None:
                self._onsets = self._choose_onsets(earlier, workspace.config)
            kept = thinned(earlier, self._onsets, self.today.config.seed, folder / "thinned")
            self._datasets[key] = kept, whole
        return self._datasets[key]

    def build(self, dataset: Dataset, config: Config) -> tuple[CompiledModel, dict[str, float]]:
        """Train a model and, if this bench prunes, prune it. Returns it with its sparsity."""
        model = train_dense(dataset, config, self.folder / "model")
        return train_pruned(dataset, config, self.folder / "model") if self.pruned else (model, {})

    def compare(self, *named: tuple[str, Workspace]) -> Iterator[Trial]:
        """Train each in turn. The first is the one that the others are compared with."""
        validation, rival = Validation(self.datasets(named[0][1])[1], self.today.config), None
        if not validation.can_compare:
            raise InputError(
                "The validation rows lack clicks or non-clicks (for AUC by user, of any one user). "
                "Ingest a longer log."
            )
        for name, workspace in named:
            trial, scores = self._run(name, workspace, named[0][1].config, validation, rival)
            rival = scores if rival is None else rival
            yield trial

    def _run(
        self, name: str, workspace: Workspace, baseline: Config, validation: Validation, rival: Floats | None
    ) -> tuple[Trial, Floats]:
        say(f"Trying {name}")
        config, (earlier, whole) = workspace.config, self.datasets(workspace)
        model, sparsity = self.build(earlier, config)
        scores, found = score_validation(whole, model.score), assess(model, whole.frames("validation"))
        trial = Trial(
            name=name,
            differs=differences(*(one.model_dump(mode="json") for one in (baseline, config))),
            model=config.model,
            sparsity=sparsity,
            **validation.rows.measure(scores).model_dump(include={"auc", "grouped_auc", "log_loss", "rmse"}),
            measure=gate_measure(config),
            gain=None if rival is None else Difference.of(validation.gain(scores, rival)),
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

"""Trains a model under other settings, and compares it with today's on the same rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clickgate.config import Config
from clickgate.config.changes import differences
from clickgate.config.loading import override
from clickgate.config.schema import LABEL, WEIGHT
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.features.dataset import Dataset
from clickgate.features.split import Boundaries
from clickgate.features.store import FeatureStore
from clickgate.gate.evidence import Holdout
from clickgate.gate.verdict import Difference
from clickgate.logs import partitions, stored_settings
from clickgate.logs.cells import column
from clickgate.measures.metrics import Floats
from clickgate.pipeline.builders import curve_in
from clickgate.pipeline.data import build_dataset
from clickgate.pipeline.identity import model_settings
from clickgate.pipeline.stored_columns import require_usable
from clickgate.pipeline.validation import score_validation
from clickgate.runtime.progress import say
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
    gain: Difference | None
    """Over today's settings, in AUC or as the share by which RMSE is lower. 95%, paired by user."""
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
    boundaries: Boundaries
    folder: Path
    pruned: bool = True
    _datasets: dict[str, tuple[Dataset, Dataset]] = field(default_factory=dict)
    _baseline: tuple[Holdout, Floats] | None = None

    def datasets(self, workspace: Workspace) -> tuple[Dataset, Dataset]:
        """The one that trials learn from, and the one whose validation rows measure them."""
        key = workspace.config.log_schema.model_dump_json()
        if key not in self._datasets:
            folder = self.folder / f"data-{len(self._datasets)}"
            whole = build_dataset(workspace, self.features, folder / "whole", self.boundaries)
            self._datasets[key] = one_window_earlier(whole, folder / "earlier"), whole
        return self._datasets[key]

    def run(self, name: str, workspace: Workspace) -> Trial:
        """The first trial is the one that the others are compared with."""
        say(f"Trying {name}")
        config, folder, (earlier, whole) = workspace.config, self.folder / "model", self.datasets(workspace)
        model, sparsity = train_dense(earlier, config, folder), dict[str, float]()
        if self.pruned:
            model, sparsity = train_pruned(earlier, config, folder)
        scores, found, gain = (
            score_validation(whole, model.score),
            assess(model, whole.frames("validation")),
            None,
        )
        if self._baseline is None:
            kept = filter(None, (LABEL, WEIGHT, whole.schema.columns.user))
            rows = Holdout(whole.scan("validation").select(map(column, kept)).collect(), whole.schema)
            if not rows.scarcest:
                raise InputError("The validation rows lack clicks or non-clicks. Ingest a longer log.")
            self._baseline = rows, scores
        else:
            rows, rival = self._baseline
            gain = Difference.of((rows.quality(scores) - rows.quality(rival)).estimate(rows.users))
        return Trial(
            name=name,
            differs=differences(*(one.model_dump(mode="json") for one in (self.today.config, config))),
            model=config.model,
            sparsity=sparsity,
            **rows.measure(scores).model_dump(include={"auc", "grouped_auc", "log_loss", "rmse"}),
            gain=gain,
            weight_bytes=found.weight_bytes,
            microseconds_per_row=found.microseconds_per_row,
            within_budget=is_within_budget(config, found.weight_bytes, found.microseconds_per_row),
            curve=curve_in(folder / "dense"),
            settings=model_settings(config),
        )

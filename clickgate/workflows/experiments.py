"""Experiments: they use the pipeline's own steps, register nothing, and never read the gate's holdout."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from clickgate.config import Config
from clickgate.config.families import ONLINE_FAMILY, USUALLY_COMPARED
from clickgate.config.loading import parse_settings
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.integrations.mlflow import Tracker
from clickgate.integrations.ray import workers_for
from clickgate.training.data.planning import PlannedRows
from clickgate.training.data.stored_columns import require_usable
from clickgate.training.search import comparison
from clickgate.training.search.trials import Bench, Trial, with_changes
from clickgate.workflows.calling import workflow
from clickgate.workflows.planning import plan_rows
from clickgate.workflows.training import with_choices
from clickgate.workflows.workspace import Workspace

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class FamilyComparison:
    """Several families, trained and measured on the same rows."""

    models: list[comparison.Entry]
    rows: int
    """How many rows each was measured on."""
    plot: Path
    warnings: tuple[str, ...] = ()


class TrialsResult(Frozen):
    """Today's settings and each set of changes, trained and measured on the same rows."""

    today: Trial
    trials: list[Trial]
    rows: int
    """How many rows each was measured on."""
    warnings: tuple[str, ...] = ()

    @property
    def table(self) -> pl.DataFrame:
        """One row a trial, after today's."""
        rows = [
            trial.model_dump(exclude={"differs", "gain", "objectives", "sparsity", "curve", "settings"})
            | dict(zip(("gain", "low", "high"), dict(trial.gain or {}).values(), strict=False))
            | {"differs": "; ".join(map(": ".join, trial.differs.items()))}
            for trial in (self.today, *self.trials)
        ]
        return pl.DataFrame(rows, infer_schema_length=None)


@workflow
def try_settings(
    workspace: Workspace, *changes: str | Path | Mapping[str, Any], dense: bool = False
) -> TrialsResult:
    """Compare each set of `changes`, a YAML file or a dictionary, with today's settings on the same rows.

    >>> tried = clickgate.try_settings("ads", {"model": "fm"})
    >>> [trial.model for trial in tried.trials]
    ['fm']
    """
    rows, track = plan_rows(workspace.storage, workspace.config), Tracker(workspace.storage, workspace.config)
    named = [
        (f"changes {number}", one) if isinstance(one, Mapping) else (str(one), read_changes(one))
        for number, one in enumerate(changes, 1)
    ]
    changed = [
        (name, with_changes(workspace.storage, workspace.config, settings, name)) for name, settings in named
    ]
    with opened_bench(workspace, rows, *(config for _, config in changed), pruned=not dense) as bench:
        today, *trials = map(track.tried, bench.compare(("today's settings", workspace.config), *changed))
        count = bench.datasets(workspace.config)[1].rows("validation")
    return TrialsResult(today=today, trials=trials, rows=count, warnings=tuple(bench.warnings))


@contextmanager
def opened_bench(
    workspace: Workspace, rows: PlannedRows, *others: Config, pruned: bool = True
) -> Iterator[Bench]:
    """A bench for these rows, unless they lack what today's settings or the `others` ask of them."""
    storage, config = workspace.storage, workspace.config
    warnings = list(dict.fromkeys(text for one in (config, *others) for text in require_usable(storage, one)))
    features = FeastStore(storage, config, workers=workers_for(storage, config.compute), warn=warnings.append)
    with tempfile.TemporaryDirectory(dir=workspace.storage.state("compare")) as folder:
        yield Bench(storage, config, features, rows, Path(folder), pruned, warnings)
    features.publish()  # It drops the feature views that only a trial had.


def plot_file(name: str | Path) -> Path:
    if (path := Path(name)).suffix not in _PLOT_SUFFIXES:
        raise InputError(f"--plot {path}: the name must end in one of {', '.join(_PLOT_SUFFIXES)}.")
    return path


def read_changes(name: str | Path) -> dict[str, Any]:
    if not (path := Path(name)).is_file():
        raise InputError(f"There is no file {path}.")
    return parse_settings(path.read_bytes(), str(path))


@workflow
def compare(
    workspace: Workspace, models: Sequence[str] = (), *, dense: bool = False, plot: str | Path | None = None
) -> FamilyComparison:
    """Train several families on the same rows, and plot their quality against their speed.

    >>> [entry.model for entry in clickgate.compare("ads", ["lr", "fm"]).models]
    ['lr', 'fm']
    """
    target = plot_file(plot or workspace.root / "compare.png")
    usual = [name for name in USUALLY_COMPARED if name != ONLINE_FAMILY or not workspace.config.objectives]
    names = dict.fromkeys(models or ([ONLINE_FAMILY] if workspace.config.columns.sparse else usual))
    configs = [with_choices(workspace, name).config for name in names]
    with opened_bench(workspace, plan_rows(workspace.storage, workspace.config), pruned=not dense) as bench:
        entries, dataset = list(comparison.compare(bench, configs)), bench.datasets(workspace.config)[1]
    comparison.plot(entries, dataset.objectives.main.task, target)
    return FamilyComparison(entries, dataset.summary.validation_rows, target, tuple(bench.warnings))

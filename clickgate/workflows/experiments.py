"""Experiments: they use the pipeline's own steps, register nothing, and never read the gate's holdout."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from clickgate.config.families import ONLINE_FAMILY, USUALLY_COMPARED
from clickgate.config.loading import parse_settings
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.integrations.mlflow import Tracker
from clickgate.integrations.ray import workers_for
from clickgate.objectives import task_of
from clickgate.training.data.planning import PlannedRows, plan_rows
from clickgate.training.data.stored_columns import require_usable
from clickgate.training.search import comparison
from clickgate.training.search.trials import Bench, Trial, with_changes
from clickgate.workflows.calling import workflow
from clickgate.workflows.training import with_choices
from clickgate.workflows.workspace import Workspace

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class Compared:
    models: list[comparison.Entry]
    rows: int
    """How many rows each was measured on."""
    plot: Path


class TrialsResult(Frozen):
    today: Trial
    trials: list[Trial]
    rows: int
    """How many rows each was measured on."""

    @property
    def table(self) -> pl.DataFrame:
        """One row a trial, after today's."""
        rows = [
            trial.model_dump(exclude={"differs", "gain", "sparsity", "curve", "settings"})
            | dict(zip(("gain", "low", "high"), dict(trial.gain or {}).values(), strict=False))
            | {"differs": "; ".join(map(": ".join, trial.differs.items()))}
            for trial in (self.today, *self.trials)
        ]
        return pl.DataFrame(rows, infer_schema_length=None)


@workflow
def try_settings(
    workspace: Workspace, *changes: str | Path | Mapping[str, Any], dense: bool = False
) -> TrialsResult:
    """Compare each set of `changes`, a YAML file or a dictionary, with today's settings on the same rows."""
    rows, track = usable_rows(workspace), Tracker(workspace.storage, workspace.config)
    named = [
        (f"changes {number}", one) if isinstance(one, Mapping) else (str(one), _read(Path(one)))
        for number, one in enumerate(changes, 1)
    ]
    changed = [
        (name, with_changes(workspace.storage, workspace.config, settings, name)) for name, settings in named
    ]
    with opened_bench(workspace, rows, pruned=not dense) as bench:
        today, *trials = map(track.tried, bench.compare(("today's settings", workspace.config), *changed))
        return TrialsResult(
            today=today, trials=trials, rows=bench.datasets(workspace.config)[1].rows("validation")
        )


def usable_rows(workspace: Workspace) -> PlannedRows:
    rows = plan_rows(workspace.storage, workspace.config)
    require_usable(workspace.storage, workspace.config)
    return rows


@contextmanager
def opened_bench(workspace: Workspace, rows: PlannedRows, *, pruned: bool = True) -> Iterator[Bench]:
    features = FeastStore(
        workspace.storage, workspace.config, workers=workers_for(workspace.storage, workspace.config.compute)
    )
    with tempfile.TemporaryDirectory(dir=workspace.storage.state("compare")) as folder:
        yield Bench(workspace.storage, workspace.config, features, rows, Path(folder), pruned)
    features.publish()  # It drops the feature views that only a trial had.


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    return parse_settings(path.read_bytes(), str(path))


@workflow
def compare(
    workspace: Workspace, models: Sequence[str] = (), *, dense: bool = False, plot: Path | None = None
) -> Compared:
    """Train several families on the same rows, and plot their quality against their speed."""
    target = plot or workspace.root / "compare.png"
    if target.suffix not in _PLOT_SUFFIXES:
        raise InputError(f"--plot {target}: the name must end in one of {', '.join(_PLOT_SUFFIXES)}.")
    names = dict.fromkeys(
        models or ([ONLINE_FAMILY] if workspace.config.columns.sparse else USUALLY_COMPARED)
    )
    configs = [with_choices(workspace, name).config for name in names]
    with opened_bench(workspace, usable_rows(workspace), pruned=not dense) as bench:
        entries, dataset = list(comparison.compare(bench, configs)), bench.datasets(workspace.config)[1]
    comparison.plot(entries, task_of(dataset.schema), target)
    return Compared(entries, dataset.summary.validation_rows, target)

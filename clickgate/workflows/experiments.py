"""Experiments: they use the pipeline's own steps, register nothing, and never read the gate's holdout."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from clickgate.config.families import ONLINE_FAMILY, USUALLY_COMPARED
from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.pipeline import comparison
from clickgate.pipeline.data import build_dataset
from clickgate.storage.workspace import Workspace
from clickgate.tasks import task_of
from clickgate.workflows.calling import workflow
from clickgate.workflows.training import with_choices

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class Compared:
    models: list[comparison.Entry]
    rows: int
    """How many rows each was measured on."""
    plot: Path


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
    with tempfile.TemporaryDirectory(dir=workspace.state("compare")) as folder:
        dataset = build_dataset(workspace, FeastStore(workspace), Path(folder) / "logs")
        entries = list(comparison.compare(dataset, configs, Path(folder), pruned=not dense))
    comparison.plot(entries, task_of(dataset.schema), target)
    return Compared(entries, dataset.summary.validation_rows, target)

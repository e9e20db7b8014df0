"""`compare`: which family suits these logs."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command, table
from clickgate.errors import InputError

if TYPE_CHECKING:
    from clickgate.models.comparison import Entry
    from clickgate.workspace import Workspace

app = typer.Typer()

_DEFAULT_MODELS = ("lr", "fm", "fwfm", "deepfm", "deepfwfm", "fm-ftrl")
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@app.command()
@command
def compare(
    workspace: "Workspace",
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model", metavar="NAME", help=f"Once for each family (default: {', '.join(_DEFAULT_MODELS)})."
        ),
    ] = None,
    dense: Annotated[bool, typer.Option("--dense", help="Compare them unpruned.")] = False,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .png, .svg or .pdf (default: compare.png in the workspace)."),
    ] = None,
) -> Result:
    """Train several families and show their quality, size and speed. Nothing is registered."""
    from clickgate.config.loading import override

    target = plot or workspace.root / "compare.png"
    if target.suffix not in _PLOT_SUFFIXES:
        raise InputError(f"--plot {target}: the name must end in one of {', '.join(_PLOT_SUFFIXES)}.")
    names = dict.fromkeys(models or (["fm-ftrl"] if workspace.config.columns.sparse else _DEFAULT_MODELS))
    configs = [override(workspace.config, {"model": name}, "The command line") for name in names]

    from clickgate.models import comparison
    from components.data import build_dataset
    from feature_repo.refresh import refresh

    refresh(workspace)
    with tempfile.TemporaryDirectory(dir=workspace.state("compare")) as folder:
        dataset = build_dataset(workspace, Path(folder) / "logs")
        entries = list(comparison.compare(dataset, configs, Path(folder), pruned=not dense))
    comparison.plot(entries, target)
    quality = ("RMSE",) if workspace.config.task == "regression" else ("AUC", "95% interval", "log loss")
    text = table(("model", *quality, "MB", "µs a row"), map(_cells, entries))
    rows = dataset.summary.validation_rows
    found = [{"model": e.model, "sparsity": e.sparsity, **e.assessment.model_dump()} for e in entries]
    return Result(
        {"models": found, "rows": rows, "plot": target}, f"{text}\n\nOn {rows:,} later rows. Plot: {target}"
    )


def _cells(entry: "Entry") -> list[str]:
    found, measures = entry.assessment, entry.assessment.measures
    if measures.rmse is not None:
        quality = [f"{measures.rmse:.5g}"]
    elif found.auc_interval:
        quality = [
            f"{measures.auc:.4f}",
            "{:.4f} to {:.4f}".format(*found.auc_interval),
            f"{measures.log_loss:.4f}",
        ]
    else:
        quality = ["-", "-", f"{measures.log_loss:.4f}"]
    return [entry.label, *quality, f"{found.weight_bytes / 1e6:.3f}", f"{found.microseconds_per_row:.2f}"]

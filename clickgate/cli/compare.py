"""`compare`: which family suits these logs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command, table
from clickgate.config.families import USUALLY_COMPARED

if TYPE_CHECKING:
    from clickgate.training.search.comparison import Entry

app = typer.Typer()


@app.command()
@command
def compare(
    workspace: Path,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model", metavar="NAME", help=f"Once for each family (default: {', '.join(USUALLY_COMPARED)})."
        ),
    ] = None,
    dense: Annotated[bool, typer.Option("--dense", help="Compare them unpruned.")] = False,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .png, .svg or .pdf (default: compare.png in the workspace)."),
    ] = None,
) -> Result:
    """Train several families and show their quality, size and speed. Nothing is registered."""
    from clickgate.workflows import experiments

    compared = experiments.compare(workspace, models or (), dense=dense, plot=plot)
    entries = compared.models
    quality = (
        ("AUC", "95% interval", "log loss") if entries[0].assessment.measures.rmse is None else ("RMSE",)
    )
    by_user = ["AUC by user"] * (entries[0].assessment.measures.grouped_auc is not None)
    text = table(("model", *quality, *by_user, "MB", "µs a row"), map(_cells, entries))
    found = [{"model": e.model, "sparsity": e.sparsity, **e.assessment.model_dump()} for e in entries]
    data = {"models": found, "rows": compared.rows, "plot": compared.plot, "warnings": compared.warnings}
    return Result(
        data, f"{text}\n\nOn {compared.rows:,} later rows. Plot: {compared.plot}", warnings=compared.warnings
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
    quality += [] if measures.grouped_auc is None else [f"{measures.grouped_auc:.4f}"]
    return [entry.label, *quality, f"{found.weight_bytes / 1e6:.3f}", f"{found.microseconds_per_row:.2f}"]

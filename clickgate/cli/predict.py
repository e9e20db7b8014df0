"""`predict` and `evaluate`: scoring files."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command, table
from clickgate.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from clickgate.registry.versions import Version
    from clickgate.workspace import Workspace

app = typer.Typer()

FileArgument = Annotated[str, typer.Argument(metavar="FILE", help="Rows in any format that `ingest` reads.")]
VersionOption = Annotated[
    str | None, typer.Option(metavar="V", help="Any version, promoted or not (default: the champion).")
]


@app.command()
@command
def predict(workspace: "Workspace", file: FileArgument, version: VersionOption = None) -> Result:
    """Print one score a line, in input order. The label is optional."""
    from clickgate.registry import deployments
    from clickgate.registry.manifest import SCORE

    chosen = deployments.version_or_champion(workspace, version)
    scored = _scored(workspace, chosen, file, as_served=True)
    scores = [score for rows in scored for score in rows[SCORE].to_list()]
    return Result({"version": chosen.name, "scores": scores}, "\n".join(f"{score:.8g}" for score in scores))


@app.command()
@command
def evaluate(workspace: "Workspace", file: FileArgument, version: VersionOption = None) -> Result:
    """Print a version's measures on labelled rows."""
    import polars as pl

    from clickgate.config.schema import LABEL, WEIGHT
    from clickgate.gate.measures import measure
    from clickgate.registry import deployments
    from clickgate.registry.manifest import SCORE

    chosen = deployments.version_or_champion(workspace, version)
    schema = chosen.manifest.log_schema
    user = schema.columns.user
    kept = [LABEL, WEIGHT, SCORE, *([user] if user else [])]
    scored = _scored(workspace, chosen, file, as_served=False)
    labelled = [rows[kept].drop_nulls(LABEL) for rows in scored if LABEL in rows.columns]
    if not any(rows.height for rows in labelled):
        raise InputError(f"{file} has no rows with the label {schema.columns.label!r}; `predict` needs none.")
    rows = pl.concat(labelled)
    measures = measure(
        rows[LABEL].to_numpy(),
        rows[SCORE].to_numpy(),
        rows[WEIGHT].to_numpy(),
        task=schema.task,
        groups=rows[user].rank("dense").fill_null(0).to_numpy() if user else None,
    ).model_dump()
    shown = [(name, f"{value:.8g}") for name, value in measures.items() if value is not None]
    return Result({"version": chosen.name, **measures}, table(("version", chosen.name), shown))


def _scored(
    workspace: "Workspace", version: "Version", file: str, *, as_served: bool
) -> Iterator["pl.DataFrame"]:
    from clickgate.registry import versions
    from feature_repo.batch import score_file

    return score_file(workspace, versions.load_model(workspace, version), file, as_served=as_served)

"""`predict` and `evaluate`: scoring files."""

from pathlib import Path
from typing import Annotated

import typer

from clickgate.cli.command import Result, command, table
from clickgate.cli.measures import objectives_table

app = typer.Typer()

FileArgument = Annotated[str, typer.Argument(metavar="FILE", help="Rows in any format that `ingest` reads.")]
VersionOption = Annotated[
    str | None, typer.Option(metavar="V", help="Any version, promoted or not (default: the champion).")
]


@app.command()
@command
def predict(
    workspace: Path,
    file: FileArgument,
    version: VersionOption = None,
    objective: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Print this objective's scores (default: the main one's)."),
    ] = None,
) -> Result:
    """Print one score a line, in input order. The label is optional."""
    from clickgate.workflows import scoring

    found = scoring.predict(workspace, file, version=version, objective=objective)
    scores = found.scores.tolist()
    text = "\n".join(f"{score:.8g}" for score in scores)
    several = (
        {"objectives": {name: own.tolist() for name, own in found.objectives.items()}}
        if found.objectives
        else {}
    )
    return Result({"version": found.version, "scores": scores, **several}, text, warnings=found.warnings)


@app.command()
@command
def evaluate(workspace: Path, file: FileArgument, version: VersionOption = None) -> Result:
    """Print a version's measures on labelled rows, without those that it was trained on."""
    from clickgate.workflows import scoring

    found = scoring.evaluate(workspace, file, version=version)
    shown = [
        (name, f"{n:.8g}")
        for name, n in found.model_dump(
            exclude={"version", "warnings", "objectives"}, exclude_none=True
        ).items()
    ]
    parts = [
        table(("version", found.version), shown),
        *([objectives_table(found.objectives)] if found.objectives else []),
    ]
    return Result(found.model_dump(), "\n\n".join(parts), warnings=found.warnings)

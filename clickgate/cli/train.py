"""`train`, `run`, `gate` and `pipeline`: making versions and judging them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command
from clickgate.cli.ingest import show_ingested
from clickgate.errors import RefusedError

if TYPE_CHECKING:
    from clickgate.workflows.judging import JudgedVersion

app = typer.Typer()

ModelOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="A model family other than the configured one.")
]


@app.command()
@command
def train(
    workspace: Path,
    model: ModelOption = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="A pruning profile: accuracy, latency or memory.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Use the rows from this ISO time on (UTC by default).")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Retrain from nothing; do not continue the champion.")
    ] = False,
) -> Result:
    """Train, prune, compile and gate a model, and register it as a version."""
    from clickgate.workflows import training

    return show_verdict(training.train(workspace, model=model, profile=profile, since=since, full=full))


@app.command()
@command
def run(
    workspace: Path,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Logs: files, folders or globs.")],
    clicks: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="The clicks, if the logs have no label. Repeatable."),
    ] = None,
    model: ModelOption = None,
) -> Result:
    """The main job: ingest, train, prune, gate, package and promote."""
    from clickgate.workflows import main_job

    ran = main_job.run(workspace, *files, clicks=clicks or (), model=model)
    ingested = show_ingested(ran.ingested)
    if ran.trained is None:
        return ingested
    trained = show_verdict(ran.trained)
    data = {**ingested.data, **trained.data, "champion": ran.champion}
    data["warnings"] = [*ingested.data.get("warnings", ()), *ran.trained.warnings]
    return Result(
        data, f"{trained.text}\nChampion: {ran.champion or 'none'}", trained.exit_status, ingested.warnings
    )


@app.command()
@command
def gate(workspace: Path, version: Annotated[str, typer.Argument(metavar="V")]) -> Result:
    """Judge a version again: on the rows that have come since, and against today's champion."""
    from clickgate.workflows import judging

    return show_verdict(judging.judge(workspace, version))


@app.command()
@command
def pipeline(workspace: Path, target: Annotated[Path, typer.Argument(metavar="FILE.yaml")]) -> Result:
    """Compile the Kubeflow pipeline to YAML, set to train on the logs stored so far."""
    from clickgate.workflows import training

    training.pipeline(workspace, target)
    return Result({"pipeline": target}, f"Wrote {target}.")


def show_verdict(gated: "JudgedVersion") -> Result:
    facts = ", ".join(f"{name.replace('_', ' ')} {value:.6g}" for name, value in gated.facts.items())
    lines = [gated.summary, facts and f"On validation rows: {facts}.", f"Report: {gated.report}"]
    status = 0 if gated.verdict == "pass" else RefusedError.exit_status
    return Result(gated.model_dump(mode="json"), "\n".join(filter(None, lines)), status)

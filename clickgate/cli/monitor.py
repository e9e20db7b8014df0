"""`monitor`: drift and quality, on the service's traffic or on a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command, table
from clickgate.errors import InputError
from clickgate.importing import large_imports

if TYPE_CHECKING:
    from clickgate.workspace import Workspace
    from monitoring.readings import Reading

app = typer.Typer()

_LISTED_COLUMNS = 10


@app.command()
@command
def monitor(
    workspace: "Workspace",
    file: Annotated[Path | None, typer.Argument(help="A log to compare with the training data.")] = None,
    version: Annotated[str | None, typer.Option(help="With FILE: this version, not the champion.")] = None,
) -> Result:
    """Report on drift and quality. Without FILE, also turn served traffic into training rows, and act."""
    if file is None and version is not None:
        raise InputError("--version goes with a FILE; traffic is compared with the version that served it.")
    return _traffic(workspace) if file is None else _file(workspace, file, version)


def _file(workspace: "Workspace", file: Path, version: str | None) -> Result:
    from feature_repo.offline import join

    with large_imports():
        from monitoring.watch import watch_file

    reading, page = watch_file(workspace, file, version, lambda rows, schema: join(workspace, rows, schema))
    report = workspace.files.local(page)
    data = {
        "drifted": reading.drifted,
        "alerts": [finding.model_dump() | {"text": finding.detail} for finding in reading.findings],
        "retrain": False,
        "reading": reading.model_dump(mode="json", exclude={"findings"}),
        "report": report,
    }
    lines = [
        *_describe(reading),
        *(f"- {finding.detail}" for finding in reading.findings),
        f"Report: {report}",
    ]
    return Result(data, "\n".join(lines))


def _traffic(workspace: "Workspace") -> Result:
    from feature_repo.offline import join
    from feature_repo.refresh import refresh

    with large_imports():
        from monitoring.watch import watch

    run = watch(workspace, lambda rows, schema: join(workspace, rows, schema), lambda: refresh(workspace))
    latest = run.latest
    data = {
        "drifted": latest.drifted if latest else [],
        "alerts": [alert.model_dump(mode="json") | {"text": alert.text} for alert in run.alerts],
        "retrain": run.retrain,
        "waiting": run.state.waiting,
        "health": run.state.health,
        "stored_rows": run.stored_rows,
        "windows": [
            window.model_dump(mode="json", exclude={"readings": {"__all__": {"columns"}}})
            for window in run.closed
        ],
        "reading": latest and latest.model_dump(mode="json", exclude={"findings"}),
    }
    lines = [
        f"{run.state.health}. Closed {len(run.closed)} windows and stored {run.stored_rows:,} training rows."
    ]
    lines += _describe(latest) if latest else ["The service has logged no recent traffic."]
    lines += [f"- {alert.text}" for alert in {alert.key: alert for alert in run.alerts}.values()]
    if run.retrain:
        lines.append("It is time to retrain: `clickgate train` now uses the rows since the change.")
    elif run.state.waiting:
        lines.append(f"Retraining waits: {run.state.waiting}.")
    return Result(data, "\n".join(lines))


def _describe(reading: "Reading") -> list[str]:
    lines = [
        f"{reading.version} on {reading.rows:,} rows. Drifted: {', '.join(reading.drifted) or 'nothing'}."
    ]
    if reading.quality and reading.quality.auc is not None:
        lines.append(f"AUC {reading.quality.auc:.4f}, calibration {reading.quality.calibration:.3f}.")
    rows = [
        (
            c.name,
            f"{c.distance:.3f}",
            "-" if c.limit is None else f"{c.limit:.3f}",
            f"{c.reliance:.0%}",
            "drifted" * c.drifted,
        )
        for c in reading.columns[: max(_LISTED_COLUMNS, len(reading.drifted))]
    ]
    return [*lines, "", table(["Column", "Distance", "Limit", "Reliance", ""], rows), ""] if rows else lines

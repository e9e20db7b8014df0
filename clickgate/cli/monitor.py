"""`monitor`: drift and quality, on the service's traffic or on a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command, table
from clickgate.cli.measures import objectives_table
from clickgate.errors import InputError

if TYPE_CHECKING:
    from clickgate.health.readings import Reading

app = typer.Typer()

_LISTED_COLUMNS = 10


@app.command()
@command
def monitor(
    workspace: Path,
    file: Annotated[Path | None, typer.Argument(help="A log to compare with the training data.")] = None,
    version: Annotated[str | None, typer.Option(help="With FILE: this version, not the champion.")] = None,
) -> Result:
    """Report on drift and quality. Without FILE, also turn served traffic into training rows, and act."""
    if file is None and version is not None:
        raise InputError("--version goes with a FILE; traffic is compared with the version that served it.")
    result = _traffic(workspace) if file is None else _file(workspace, file, version)
    for warning in result.data["warnings"]:
        typer.echo(f"Warning: {warning}", err=True)
    return result


def _file(workspace: Path, file: Path, version: str | None) -> Result:
    from clickgate.workflows import monitoring

    found = monitoring.monitor_file(workspace, file, version=version)
    reading, report = found.reading, found.report
    data = {
        "drifted": reading.drifted,
        "alerts": [finding.model_dump() | {"text": finding.detail} for finding in reading.findings],
        "retrain": False,
        "reading": reading.model_dump(mode="json", exclude={"findings"}),
        "report": report,
        "warnings": found.warnings,
    }
    lines = [
        *_describe(reading),
        *(f"- {finding.detail}" for finding in reading.findings),
        f"Report: {report}",
    ]
    return Result(data, "\n".join(lines))


def _traffic(workspace: Path) -> Result:
    from clickgate.workflows import monitoring

    run = monitoring.monitor(workspace)
    latest = run.reading
    data = {
        "drifted": run.drifted,
        "alerts": [alert.model_dump(mode="json") | {"text": alert.text} for alert in run.alerts],
        "retrain": run.retrain,
        "waiting": run.waiting,
        "health": run.health,
        "health_level": run.health_level,
        "window_state": run.window_state,
        "warnings": run.warnings,
        "stored_rows": run.stored_rows,
        "corrected_labels": run.corrected_labels,
        "windows": [
            window.model_dump(mode="json", exclude={"readings": {"__all__": {"columns"}}})
            for window in run.windows
        ],
        "reading": latest and latest.model_dump(mode="json", exclude={"findings"}),
    }
    lines = [f"{run.health}. Closed {len(run.windows)} windows and stored {run.stored_rows:,} training rows."]
    lines += [f"Corrected {run.corrected_labels:,} stored labels."] if run.corrected_labels else []
    if run.windows and run.windows[-1].doubt:
        lines.append(run.windows[-1].explanation)
    lines += _describe(latest) if latest else ["The service has logged no recent traffic."]
    lines += [f"- {alert.text}" for alert in {alert.key: alert for alert in run.alerts}.values()]
    if run.retrain:
        lines.append("It is time to retrain. Run `clickgate train`, or let the DAG monitor_drift start it.")
    elif run.waiting:
        lines.append(f"Retraining waits: {run.waiting}.")
    return Result(data, "\n".join(lines))


def _describe(reading: "Reading") -> list[str]:
    drifted = f"Drifted: {', '.join(reading.drifted) or 'nothing'}."
    found = drifted if reading.is_drift_judged else "Drift is not judged."
    lines = [f"{reading.version} on {reading.rows:,} rows. {found}"]
    if (quality := reading.quality) and quality.auc is not None:
        lines.append(
            f"AUC {quality.auc:.4f}, calibration {quality.calibration:.3f}, on {quality.rows:,} labels."
        )
    if reading.objectives:
        lines += ["", objectives_table({name: one.quality for name, one in reading.objectives.items()})]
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

"""`train`, `run`, `gate` and `pipeline`: making versions and judging them."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command
from clickgate.errors import InputError, RefusedError

if TYPE_CHECKING:
    from clickgate.registry.verdicts import Judged
    from clickgate.workspace import Workspace

app = typer.Typer()

ModelOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="A model family other than the configured one.")
]


@app.command()
@command
def train(
    workspace: "Workspace",
    model: ModelOption = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="A pruning profile: accuracy, latency or memory.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Use the rows from this ISO time on (UTC by default).")
    ] = None,
) -> Result:
    """Train, prune, compile and gate a model, and register it as a version."""
    from components import training

    return verdict_result(workspace, training.train(_with_choices(workspace, model, profile), _time(since)))


@app.command()
@command
def run(
    workspace: "Workspace",
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Logs: files, folders or globs.")],
    model: ModelOption = None,
) -> Result:
    """The main job: ingest, train, prune, gate, package and promote."""
    from clickgate.cli.ingest import ingest_files
    from clickgate.cli.registry import current_user, promote_version
    from clickgate.progress import say
    from clickgate.registry import deployments
    from clickgate.registry.promotion import Request
    from components import training

    chosen = _with_choices(workspace, model)
    ingested = ingest_files(workspace, files)
    if ingested.exit_status:
        return ingested
    say(ingested.text)
    judged = training.train(chosen)
    result = verdict_result(workspace, judged)
    text = result.text
    if judged.outcome == "pass":
        request = Request(judged.version, current_user(), "passed the gate in `clickgate run`")
        text += "\n" + promote_version(workspace, request).text
    champion = deployments.current(workspace).state.champion
    return Result({**ingested.data, **result.data, "champion": champion}, text, result.exit_status)


@app.command()
@command
def gate(workspace: "Workspace", version: Annotated[str, typer.Argument(metavar="V")]) -> Result:
    """Judge a version again: on the rows that have come since, and against today's champion."""
    from clickgate.registry import versions
    from components import training
    from feature_repo.refresh import refresh

    found = versions.get(workspace, version)
    refresh(workspace)
    return verdict_result(workspace, training.current_verdict(workspace, found))


@app.command()
@command
def snapshot(workspace: "Workspace") -> Result:
    """Register a frozen snapshot of the FTRL learner, and gate it on later partitions."""
    from components.snapshots import register_snapshot

    if judged := register_snapshot(workspace):
        return verdict_result(workspace, judged)
    reason = (
        "No snapshot has later partitions to be judged on. Ingest more and run `clickgate update`, "
        "or use `clickgate train --model fm-ftrl`."
    )
    return Result(
        {"version": None, "verdict": "inconclusive", "reason": reason}, reason, RefusedError.exit_status
    )


@app.command()
@command
def pipeline(workspace: "Workspace", target: Annotated[Path, typer.Argument(metavar="FILE.yaml")]) -> Result:
    """Compile the Kubeflow pipeline to YAML, set to train on the logs stored so far."""
    from clickgate.logs import partitions
    from components import training
    from components.pipeline import compile_pipeline

    if target.suffix not in (".yaml", ".yml"):
        raise InputError(f"{target}: the compiled pipeline's name must end in .yaml.")
    job = training.plan(workspace).model_dump_json() if partitions.stored(workspace, partitions.LOG) else ""
    compile_pipeline(workspace.config.kubeflow, target, job)
    return Result({"pipeline": target}, f"Wrote {target}.")


def verdict_result(workspace: "Workspace", judged: "Judged") -> Result:
    from clickgate.registry import versions
    from clickgate.registry.manifest import sparsity_label

    manifest, verdict = versions.get(workspace, judged.version).manifest, judged.verdict
    shape = f"{manifest.family} {sparsity_label(manifest.sparsity)}".strip()
    report = workspace.files.local(judged.report)
    summary = f"{judged.version}: {shape}\n\n{verdict.summary()}"
    data = {
        "version": judged.version,
        "verdict": verdict.outcome,
        "reason": verdict.reason,
        "rows_needed": verdict.rows_needed,
        "compared_with": verdict.champion,
        "model": manifest.family,
        "sparsity": manifest.sparsity,
        "facts": manifest.facts,
        "measures": {role: measures.model_dump() for role, measures in verdict.measures.items()},
        "summary": summary,
        "report": report,
    }
    facts = ", ".join(f"{name.replace('_', ' ')} {value:.6g}" for name, value in manifest.facts.items())
    text = (
        f"{summary}\nOn validation rows: {facts}.\nReport: {report}"
        if facts
        else f"{summary}\nReport: {report}"
    )
    return Result(data, text, 0 if verdict.outcome == "pass" else RefusedError.exit_status)


def _with_choices(workspace: "Workspace", model: str | None, profile: str | None = None) -> "Workspace":
    from clickgate.config.loading import override
    from clickgate.workspace import Workspace

    changes = ({"model": model} if model else {}) | ({"pruning": {"profile": profile}} if profile else {})
    return Workspace(workspace.root, override(workspace.config, changes, "The command line"))


def _time(text: str | None) -> datetime | None:
    if not text:
        return None
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"--since: {text!r} is not an ISO time, such as 2026-03-01T12:00.") from None
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)

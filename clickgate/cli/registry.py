"""`status`, `history`, `promote`, `reject`, `withdraw`, `rollback`, `freeze` and `unfreeze`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clickgate.cli.command import Result, command, table
from clickgate.cli.train import show_verdict
from clickgate.runtime.terminal import printable

if TYPE_CHECKING:
    from clickgate.workflows.status import Serving

app = typer.Typer()

VersionArgument = Annotated[str, typer.Argument(metavar="V", help="A version, such as v3.")]
Reason = Annotated[str, typer.Option(help="Why, for the ledger.")]
Actor = Annotated[str, typer.Option(help="Who, for the ledger (default: your login).", show_default=False)]


@app.command()
@command
def status(workspace: Path) -> Result:
    """Show what is served, its health, and every version with its verdict."""
    from clickgate.workflows.status import status

    found = status(workspace)
    rows = [
        (
            v.version,
            v.model,
            f"{v.created:%Y-%m-%d %H:%M}",
            "-" if (measure := v.auc or v.rmse) is None else f"{measure:.4f}",
            "-" if v.gain is None else f"{v.gain:+.4f} on {v.compared_with}",
            *(("rejected", v.rejected) if v.rejected else (v.verdict or "-", v.reason or "")),
        )
        for v in found.versions
    ]
    title = "RMSE" if any(v.rmse is not None for v in found.versions) else "AUC"
    header = ("Version", "Model", "Created", f"Own holdout's {title}", "Gain", "Verdict", "Reason")
    text = table(header, rows) if rows else "No versions yet."
    if changed := [
        (v.version, "; ".join(map(": ".join, v.changed.items()))) for v in found.versions if v.changed
    ]:
        text += "\n\n" + table(
            ("Version", "Changed from the one before"), [(name, printable(words)) for name, words in changed]
        )
    health = found.health
    alerts = (f"- {printable(episode.alert.text)}" for episode in health.alerts)
    streams = [found.streams.summary, *found.streams.problems] if found.streams else []
    notes = filter(None, [health.retraining, health.training.text if health.training else None])
    lines = [found.summary, f"{health.headline}. {health.explanation}", *alerts, *notes, *streams]
    lines += [
        *found.kafka,
        *([found.following.summary, *found.following.problems] if found.following else ()),
    ]
    lines += ["", text, *(v.removed for v in found.versions if v.removed)]
    return Result(found.model_dump(mode="json"), "\n".join(lines))


@app.command()
@command
def history(workspace: Path) -> Result:
    """Show who changed what is served, when and why."""
    from clickgate.workflows.status import history

    changes = history(workspace)
    rows = [(f"{c.time:%Y-%m-%d %H:%M:%S}", c.action, c.text, c.summary, c.actor, c.reason) for c in changes]
    text = table(("When (UTC)", "Action", "What", "Result", "Who", "Why"), rows)
    data = {"history": [change.model_dump(mode="json") for change in changes]}
    return Result(data, text if rows else "Nothing has been promoted.")


@app.command()
@command
def promote(
    workspace: Path,
    version: VersionArgument,
    shadow: Annotated[bool, typer.Option("--shadow", help="Score beside the champion, unseen.")] = False,
    canary: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Serve this share of traffic.")
    ] = None,
    rank_by: Annotated[
        str | None, typer.Option(metavar="EXPR", help="With --canary: try this blend. V may be the champion.")
    ] = None,
    override: Annotated[bool, typer.Option("--override", help="Go ahead without a pass.")] = False,
    automatic: Annotated[
        bool, typer.Option("--automatic", help="No person approved this, so a freeze stops it.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Package and try the version, but change nothing.")
    ] = False,
    reason: Reason = "",
    actor: Actor = "",
) -> Result:
    """Package a version, prove that its Bento gives the gate's scores, and serve it."""
    from clickgate.workflows import promoting

    choices: dict[str, Any] = {
        "shadow": shadow,
        "canary": canary,
        "rank_by": rank_by,
        "override": override,
        "automatic": automatic,
    }
    if not check:
        return _show(promoting.promote(workspace, version, reason=reason, actor=actor, **choices))
    gated = promoting.rehearse(workspace, version, reason=reason, **choices)
    shown = show_verdict(gated)
    return Result(shown.data, f"{shown.text}\n{gated.version} is packaged and may be promoted.")


@app.command()
@command
def reject(workspace: Path, version: VersionArgument, reason: Reason = "", actor: Actor = "") -> Result:
    """Turn a version down, so that it is not offered for promotion again."""
    from clickgate.workflows import promoting

    return _show(promoting.reject(workspace, version, reason=reason, actor=actor))


@app.command()
@command
def withdraw(workspace: Path, version: VersionArgument, reason: Reason = "", actor: Actor = "") -> Result:
    """End a version's run as shadow or canary."""
    from clickgate.workflows import promoting

    return _show(promoting.withdraw(workspace, version, reason=reason, actor=actor))


@app.command()
@command
def rollback(
    workspace: Path,
    to: Annotated[
        str | None,
        typer.Option(metavar="V", help="Restore this earlier champion, or drop the champion's updates."),
    ] = None,
    override: Annotated[
        bool, typer.Option("--override", help="Restore a version that is marked by a removed batch.")
    ] = False,
    reason: Reason = "",
    actor: Actor = "",
) -> Result:
    """Withdraw the canary or, without one, restore the previous champion. Pauses automatic promotion."""
    from clickgate.workflows import promoting

    return _show(promoting.rollback(workspace, to=to, override=override, reason=reason, actor=actor))


@app.command()
@command
def freeze(workspace: Path, reason: Reason = "", actor: Actor = "") -> Result:
    """Pause automatic promotion."""
    from clickgate.workflows import promoting

    return _show(promoting.freeze(workspace, reason=reason, actor=actor))


@app.command()
@command
def unfreeze(workspace: Path, reason: Reason = "", actor: Actor = "") -> Result:
    """Resume automatic promotion."""
    from clickgate.workflows import promoting

    return _show(promoting.unfreeze(workspace, reason=reason, actor=actor))


def _show(serving: "Serving") -> Result:
    return Result(serving.model_dump(), serving.summary)

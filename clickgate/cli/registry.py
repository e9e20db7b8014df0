"""`status`, `history`, `promote`, `withdraw`, `rollback`, `freeze` and `unfreeze`."""

import getpass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clickgate.cli.command import Result, command, table
from clickgate.errors import InputError

if TYPE_CHECKING:
    from clickgate.registry.deployments import Deployment, State
    from clickgate.registry.promotion import Request
    from clickgate.workspace import Workspace

app = typer.Typer()

VersionArgument = Annotated[str, typer.Argument(metavar="V", help="A version, such as v3.")]
Reason = Annotated[str, typer.Option(help="Why, for the ledger.")]
Actor = Annotated[str, typer.Option(help="Who, for the ledger (default: your login).", show_default=False)]


@app.command()
@command
def status(workspace: "Workspace") -> Result:
    """Show what is served, and every version with its verdict."""
    from clickgate.registry import deployments, verdicts, versions

    state = deployments.current(workspace).state
    listed = []
    for version in versions.every(workspace):
        judged = verdicts.latest(workspace, version.name)
        listed.append(
            {
                "version": version.name,
                "model": version.manifest.family,
                "sparsity": version.manifest.sparsity,
                "created": version.created,
                "verdict": judged and judged.outcome,
                "reason": judged and judged.reason,
                "compared_with": judged and judged.champion,
                "cleared": version.cleared,
            }
        )
    rows = [
        (v["version"], v["model"], f"{v['created']:%Y-%m-%d %H:%M}", v["verdict"] or "-", v["reason"] or "")
        for v in listed
    ]
    text = table(("Version", "Model", "Created", "Verdict", "Reason"), rows) if rows else "No versions yet."
    return Result({**_served(state), "versions": listed}, f"{_describe(state)}\n\n{text}")


@app.command()
@command
def history(workspace: "Workspace") -> Result:
    """Show who changed what is served, when and why."""
    from clickgate.registry import deployments

    events = deployments.history(workspace)
    rows = [
        (f"{e.created:%Y-%m-%d %H:%M:%S}", e.action, _describe(e.state), e.actor, e.reason) for e in events
    ]
    text = (
        table(("When (UTC)", "Action", "Result", "Who", "Why"), rows)
        if rows
        else "Nothing has been promoted."
    )
    data = [
        {"time": e.created, "action": e.action, "actor": e.actor, "reason": e.reason, **_served(e.state)}
        for e in events
    ]
    return Result({"history": data}, text)


@app.command()
@command
def promote(
    workspace: "Workspace",
    version: VersionArgument,
    shadow: Annotated[bool, typer.Option("--shadow", help="Score beside the champion, unseen.")] = False,
    canary: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Serve this share of traffic.")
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
    from clickgate.registry import versions
    from clickgate.registry.promotion import Request

    if shadow and canary is not None:
        raise InputError("Choose --shadow or --canary, not both.")
    request = Request(
        version=versions.get(workspace, version).name,
        actor=actor or current_user(),
        reason=reason,
        role="shadow" if shadow else "champion" if canary is None else "canary",
        canary_share=canary or 0,
        override=override,
        automatic=automatic,
    )
    return _rehearse(workspace, request) if check else promote_version(workspace, request)


@app.command()
@command
def withdraw(
    workspace: "Workspace", version: VersionArgument, reason: Reason = "", actor: Actor = ""
) -> Result:
    """End a version's run as shadow or canary."""
    from clickgate.registry import deployments, versions

    name = versions.get(workspace, version).name
    return _changed(deployments.withdraw(workspace, name, actor=actor or current_user(), reason=reason))


@app.command()
@command
def rollback(workspace: "Workspace", reason: Reason = "", actor: Actor = "") -> Result:
    """Withdraw the canary or, without one, restore the previous champion. Pauses automatic promotion."""
    from clickgate.registry import promotion

    return _changed(promotion.rollback(workspace, actor=actor or current_user(), reason=reason))


@app.command()
@command
def freeze(workspace: "Workspace", reason: Reason = "", actor: Actor = "") -> Result:
    """Pause automatic promotion."""
    from clickgate.registry import promotion

    return _changed(promotion.set_frozen(workspace, True, actor=actor or current_user(), reason=reason))


@app.command()
@command
def unfreeze(workspace: "Workspace", reason: Reason = "", actor: Actor = "") -> Result:
    """Resume automatic promotion."""
    from clickgate.registry import promotion

    return _changed(promotion.set_frozen(workspace, False, actor=actor or current_user(), reason=reason))


def promote_version(workspace: "Workspace", request: "Request") -> Result:
    from clickgate.registry import promotion

    return _changed(promotion.promote(workspace, request, lambda version: _prove(workspace, version)))


def current_user() -> str:
    try:
        return getpass.getuser()
    except KeyError:  # a container may run as a user id that has no name
        return "unknown"


def _rehearse(workspace: "Workspace", request: "Request") -> Result:
    from clickgate.cli.train import verdict_result
    from clickgate.registry import deployments, promotion

    judged = promotion.check(workspace, request, deployments.current(workspace).state)
    _prove(workspace, request.version)
    result = verdict_result(workspace, judged)
    return Result(result.data, f"{result.text}\n{request.version} is packaged and may be promoted.")


def _prove(workspace: "Workspace", version: str) -> None:
    from clickgate.progress import say
    from serving import packaging, smoke

    say(f"Packaging {version} and trying its Bento")
    smoke.smoke_test(workspace, version, packaging.build(workspace, version))


def _changed(deployment: "Deployment") -> Result:
    return Result(_served(deployment.state), _describe(deployment.state))


def _served(state: "State") -> dict[str, Any]:
    return state.model_dump(mode="json", exclude={"previous"})


def _describe(state: "State") -> str:
    parts = [
        f"Champion: {state.champion or 'none'}",
        state.canary and f"canary: {state.canary} on {state.canary_share:.0%}",
        state.shadow and f"shadow: {state.shadow}",
        "automatic promotion is paused" if state.frozen else None,
    ]
    return "; ".join(filter(None, parts))

"""What can be undone in serving right now, so that a person chooses it by name."""

from typing import Literal

from clickgate.config.values import Frozen
from clickgate.errors import InputError, RefusedError
from clickgate.health.standing import last_measured
from clickgate.registry import changes, deployments, promotion, versions
from clickgate.workflows import promoting
from clickgate.workflows.calling import tracked, workflow
from clickgate.workflows.status import Serving
from clickgate.workflows.workspace import Workspace

Undo = Literal["canary", "shadow", "champion", "pause", "resume"]
_EARLIER_CHAMPIONS = 3


class Choice(Frozen):
    undo: Undo
    version: str | None = None
    title: str
    effect: str


class Choices(Frozen):
    serving: Serving
    choices: tuple[Choice, ...]


@workflow
def choices(workspace: Workspace) -> Choices:
    state, found = deployments.current(workspace.ledger).state, []
    if state.canary:
        effect = f"Its {changes.percent(state.canary_share)} of traffic goes back to {state.champion}."
        found.append(
            Choice(undo="canary", version=state.canary, title=f"End the canary {state.canary}", effect=effect)
        )
    if state.shadow:
        effect = "It stops scoring. No reply changes."
        found.append(
            Choice(undo="shadow", version=state.shadow, title=f"End the shadow {state.shadow}", effect=effect)
        )
    found += [
        returning(workspace, name)
        for name in promotion.earlier_champions(workspace.ledger)[:_EARLIER_CHAMPIONS]
    ]
    if state.frozen:
        found.append(Choice(undo="resume", title="Lift the pause", effect="Automatic promotion resumes."))
    else:
        effect = "Only a person can promote until the pause is lifted."
        found.append(Choice(undo="pause", title="Pause automatic promotion", effect=effect))
    return Choices(serving=Serving.of(state), choices=tuple(found))


@workflow
def returning(workspace: Workspace, version: str) -> Choice:
    """What it would mean to restore an earlier champion."""
    state, measured = (
        deployments.current(workspace.ledger).state,
        last_measured(workspace.ledger, workspace.config.monitoring, version),
    )
    canary = f", the canary {state.canary} ends" if state.canary not in (None, version) else ""
    effect = f"All traffic moves to {version}{canary}, and automatic promotion is paused. " + (
        measured.text if measured else f"No measurement of {version} on live traffic is kept."
    )
    return Choice(
        undo="champion", version=version, title=f"Return from {state.champion} to {version}", effect=effect
    )


@workflow
@tracked
def undo(
    workspace: Workspace, what: Undo, version: str | None = None, *, reason: str = "", actor: str = ""
) -> Serving:
    """`version` is the champion to return to (by default the previous), or the canary or shadow to end."""
    state = deployments.current(workspace.ledger).state
    if what in ("pause", "resume"):
        return promoting.set_frozen(workspace, what == "pause", reason=reason, actor=actor)
    if what == "champion":
        target = version or next(reversed(state.previous), None)
        if target is None:
            raise RefusedError("There is no earlier champion to return to.")
        return promoting.rollback(workspace, to=target, reason=reason, actor=actor)
    running = getattr(state, what)
    if running is None:
        raise RefusedError(f"There is no {what} to end. {Serving.of(state).summary}.")
    if version and versions.get(workspace.ledger, version).name != running:
        raise InputError(f"The {what} is {running}, not {version}.")
    return promoting.withdraw(workspace, running, reason=reason, actor=actor)


@workflow
def undo_chosen(workspace: Workspace, title: str, *, reason: str = "", actor: str = "") -> Serving:
    """Carry out the choice of that title, unless what is served has changed since it was offered."""
    offered = choices(workspace)
    for choice in offered.choices:
        if choice.title == title:
            return undo(workspace, choice.undo, choice.version, reason=reason, actor=actor)
    raise RefusedError(f'"{title}" no longer applies, so nothing was changed. {offered.serving.summary}.')

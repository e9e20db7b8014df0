"""Lists what can be undone in serving right now, and carries out a person's choice."""

from collections.abc import Iterator
from typing import Literal

from clickgate.config.values import Frozen
from clickgate.errors import InputError, RefusedError
from clickgate.health import following
from clickgate.health.standing import last_measured
from clickgate.registry import changes, deployments, marks, promotion, updates, verdicts, versions
from clickgate.workflows import promoting
from clickgate.workflows.calling import tracked, workflow
from clickgate.workflows.status import Serving
from clickgate.workflows.workspace import Workspace

Undo = Literal["canary", "shadow", "champion", "updates", "pause", "resume", "approve", "revoke"]
_EARLIER_CHAMPIONS = 3


class Choice(Frozen):
    """One thing that can be undone. `key` identifies it; `title` and `effect` are for people."""

    undo: Undo
    version: str | None = None
    instead_of: str | None = None
    """For a return to an earlier champion: the champion that would stop serving."""
    marks: tuple[str, ...] = ()
    """A sentence for each removed batch that marks the version to return to. `effect` includes them."""
    needs_override: bool = False
    """Because of a mark, `undo` refuses this choice without `override`."""
    title: str
    effect: str

    @property
    def key(self) -> str:
        """Such as `canary:v3` or `resume`. It changes whenever the choice comes to mean something else."""
        parts = (self.undo, self.version, self.instead_of, len(self.marks))
        return ":".join(str(part) for part in parts if part)


class Choices(Frozen):
    """What is served, and what can be undone about it."""

    serving: Serving
    choices: tuple[Choice, ...]


@workflow
def choices(workspace: Workspace) -> Choices:
    """What is served, and everything about it that can be undone."""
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
    found += _about_updates(workspace, state)
    if state.frozen:
        found.append(Choice(undo="resume", title="Lift the pause", effect="Automatic promotion resumes."))
    else:
        effect = "Only a person can promote until the pause is lifted."
        found.append(Choice(undo="pause", title="Pause automatic promotion", effect=effect))
    return Choices(serving=Serving.of(state), choices=tuple(found))


def _about_updates(workspace: Workspace, state: deployments.State) -> Iterator[Choice]:
    standing = following.current(workspace.storage)
    if standing and standing.update:
        effect = f"{state.champion} serves as it was promoted, and automatic promotion is paused."
        yield Choice(
            undo="updates",
            version=state.champion,
            title=f"Drop the updates of {state.champion}",
            effect=effect,
        )
    if state.updates_approved:
        yield Choice(undo="revoke", title="Stop approving updates", effect="No further update is served.")
    elif standing and state.champion and workspace.config.promotion.approval == "manual":
        effect = "Each update that passes the gate is served, of this champion and of later ones."
        yield Choice(undo="approve", title="Approve updates", effect=effect)


@workflow
def returning(workspace: Workspace, version: str) -> Choice:
    """What it would mean to restore an earlier champion."""
    ledger, state = workspace.ledger, deployments.current(workspace.ledger).state
    measured, judged = (
        last_measured(ledger, workspace.config.monitoring, version),
        verdicts.latest(ledger, version),
    )
    marked = [mark.text for mark in marks.of(ledger, version)]
    canary = f", the canary {state.canary} ends" if state.canary not in (None, version) else ""
    sentences = (
        *marked,
        f"All traffic moves to {version}{canary}, and automatic promotion is paused.",
        measured.text if measured else f"No measurement of {version} on live traffic is kept.",
    )
    return Choice(
        undo="champion",
        version=version,
        instead_of=state.champion,
        marks=tuple(marked),
        needs_override=bool(judged and judged.marks),
        title=f"Return from {state.champion} to {version}"
        + (", marked by a removed batch" if marked else ""),
        effect=" ".join(sentences),
    )


@workflow
@tracked
def undo(
    workspace: Workspace,
    what: Undo,
    version: str | None = None,
    *,
    override: bool = False,
    reason: str = "",
    actor: str = "",
) -> Serving:
    """End the canary or the shadow, return to an earlier champion, or pause or resume automatic promotion.

    `version` is the champion to return to (by default the previous one), or the canary or shadow to end.
    """
    state = deployments.current(workspace.ledger).state
    if what in ("pause", "resume"):
        return (promoting.freeze if what == "pause" else promoting.unfreeze)(
            workspace, reason=reason, actor=actor
        )
    if what in ("approve", "revoke"):
        return promoting.approve_updates(workspace, revoke=what == "revoke", reason=reason, actor=actor)
    if what == "updates":
        if not (state.champion and updates.line_of(workspace.ledger, state.champion).served):
            raise RefusedError(f"No update is served. {Serving.of(state).summary}.")
        return promoting.rollback(workspace, to=state.champion, reason=reason, actor=actor)
    if what == "champion":
        target = version or next(reversed(state.previous), None)
        if target is None:
            raise RefusedError("There is no earlier champion to return to.")
        return promoting.rollback(workspace, to=target, override=override, reason=reason, actor=actor)
    running = getattr(state, what)
    if running is None:
        raise RefusedError(f"There is no {what} to end. {Serving.of(state).summary}.")
    if version and versions.get(workspace.ledger, version).name != running:
        raise InputError(f"The {what} is {running}, not {version}.")
    return promoting.withdraw(workspace, running, reason=reason, actor=actor)


@workflow
def undo_chosen(workspace: Workspace, key: str, *, reason: str = "", actor: str = "") -> Serving:
    """Carry out the choice with that `key`, unless it has changed since it was offered.

    The person has been shown its marks, so choosing it counts as an override.
    """
    offered = choices(workspace)
    for choice in offered.choices:
        if choice.key == key:
            return undo(workspace, choice.undo, choice.version, override=True, reason=reason, actor=actor)
    raise RefusedError(f"That choice no longer applies, so nothing was changed. {offered.serving.summary}.")

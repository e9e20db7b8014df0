"""The rules for changing what is served."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from clickgate.errors import InputError, NothingToDoError, RefusedError
from clickgate.registry import deployments, verdicts, versions
from clickgate.registry.deployments import Deployment, State
from clickgate.registry.manifest import MODEL_FILE
from clickgate.storage.workspace import Workspace

Role = Literal["champion", "shadow", "canary"]


@dataclass(frozen=True)
class Request:
    version: str
    actor: str
    reason: str = ""
    role: Role = "champion"
    canary_share: float = 0
    override: bool = False
    """Go ahead although the verdict is not `pass`."""
    automatic: bool = False
    """No person approved it, so a freeze stops it."""

    def __post_init__(self) -> None:
        if self.override and not self.reason.strip():
            raise InputError("An override needs a reason: add --reason.")
        if self.role == "canary" and not 0 < self.canary_share < 1:
            raise InputError("A canary's share of traffic lies between 0 and 1, such as 0.05.")


def promote(workspace: Workspace, request: Request, prove: Callable[[str], None]) -> Deployment:
    """`prove(version)` packages and tries the version, and raises if it must not be served."""
    before = deployments.current(workspace)
    if request.role == "champion" and before.state.champion == request.version:
        return before
    check(workspace, request, before.state)
    prove(request.version)
    # Proving takes a while, so the rules are applied again to the state that the change will follow.
    seen = deployments.current(workspace)
    judged = check(workspace, request, seen.state)
    action = {"champion": "promote"}.get(request.role, request.role)
    if judged.outcome != "pass":
        action += " (override)"
    reason = request.reason or "passed the gate"
    return deployments.change(
        workspace, seen, action, _after(request, seen.state), actor=request.actor, reason=reason
    )


def rollback(workspace: Workspace, *, actor: str, reason: str) -> Deployment:
    """Undo the last change to live traffic: withdraw the canary, or else restore the previous champion."""
    seen = deployments.current(workspace)
    state = seen.state
    if state.canary:
        state = state.without(state.canary)
    elif state.previous:
        target = state.previous[-1]
        versions.read_file(workspace, versions.get(workspace, target), MODEL_FILE)
        state = state.without(target).but(champion=target, previous=state.previous[:-1])
    else:
        raise RefusedError("There is no earlier champion to return to.")
    return deployments.change(workspace, seen, "rollback", state.but(frozen=True), actor=actor, reason=reason)


def set_frozen(workspace: Workspace, frozen: bool, *, actor: str, reason: str) -> Deployment:
    seen = deployments.current(workspace)
    if seen.state.frozen == frozen:
        return seen
    action = "freeze" if frozen else "unfreeze"
    return deployments.change(
        workspace, seen, action, seen.state.but(frozen=frozen), actor=actor, reason=reason
    )


def check(workspace: Workspace, request: Request, state: State) -> verdicts.Judged:
    """Raise unless the request may go ahead from `state`; return the verdict that it rests on."""
    name = request.version
    if request.automatic and state.frozen:
        raise NothingToDoError("Automatic promotion is paused. `clickgate unfreeze` resumes it.")
    if state.champion == name:
        raise RefusedError(f"{name} is already the champion.")
    if request.role != "champion" and state.champion is None:
        raise RefusedError(f"A {request.role} runs beside a champion, and there is none yet.")
    judged = verdicts.latest(workspace, name)
    if judged is None:
        raise RefusedError(f"{name} has no verdict. Judge it with `clickgate gate {name}`.")
    if judged.champion != state.champion:
        raise RefusedError(
            f"The champion changed since the verdict on {name}: it was {judged.champion or 'none'} and is "
            f"{state.champion}. Judge it again with `clickgate gate {name}`."
        )
    if judged.outcome != "pass" and not request.override:
        raise RefusedError(
            f"The verdict on {name} is {judged.outcome}: {judged.reason} "
            "To go ahead all the same, add --override and --reason."
        )
    return judged


def _after(request: Request, state: State) -> State:
    state = state.without(request.version)
    if request.role == "shadow":
        return state.but(shadow=request.version)
    if request.role == "canary":
        return state.but(canary=request.version, canary_share=request.canary_share)
    # A canary was judged against the champion that is leaving, so its trial ends too.
    state = state.without(state.canary) if state.canary else state
    previous = (*state.previous, state.champion) if state.champion else state.previous
    return state.but(champion=request.version, previous=previous)

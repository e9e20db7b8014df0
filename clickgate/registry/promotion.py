"""The rules for changing what is served."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from clickgate.errors import InputError, NothingToDoError, RefusedError
from clickgate.registry import deployments, marks, questions, updates, verdicts, versions
from clickgate.registry.deployments import DROP_UPDATES, Deployment, State
from clickgate.storage.ledger import Ledger
from clickgate.storage.manifest import MODEL_FILE
from clickgate.storage.stores import Storage

Role = Literal["champion", "shadow", "canary"]


@dataclass(frozen=True)
class Request:
    """A request to serve a version as the champion, the shadow or a canary."""

    version: str
    actor: str
    reason: str = ""
    role: Role = "champion"
    canary_share: float = 0
    rank_by: str | None = None
    """What a canary ranks by in place of the setting."""
    override: bool = False
    """Go ahead although the verdict is not `pass`."""
    automatic: bool = False
    """No person approved it, so a freeze stops it."""
    question: questions.Question | None = None
    """The question that this request answers. It must still be open."""

    def __post_init__(self) -> None:
        if self.override and not self.reason.strip():
            raise InputError("An override needs a reason: add --reason.")
        if self.rank_by is not None and self.role != "canary":
            raise InputError("--rank-by goes with --canary. For all traffic, set rank_by in clickgate.yaml.")
        if self.role == "canary" and not 0 < self.canary_share < 1:
            raise InputError(
                f"A canary's share of traffic lies between 0 and 1, such as 0.05 for 5%, "
                f"not {self.canary_share:g}."
            )


def promote(storage: Storage, request: Request, prove: Callable[[str], None]) -> Deployment:
    """Serve a version if the rules allow. `prove(version)` packages and tries it, and raises on a fault."""
    marks.update(storage)
    before = deployments.current(storage.ledger)
    if request.role == "champion" and before.state.champion == request.version:
        return before
    check(storage.ledger, request, before.state)
    prove(request.version)
    # Proving takes a while, so the rules are applied again to the state that the change will follow.
    seen = deployments.current(storage.ledger)
    judged = check(storage.ledger, request, seen.state)
    action = {"champion": "promote"}.get(request.role, request.role)
    if judged.outcome != "pass" and request.version != seen.state.champion:
        action += " (override)"
    reason = _with_marks(
        storage.ledger,
        request.version,
        request.reason or ("passed the gate" if request.version != seen.state.champion else ""),
    )
    return deployments.change(
        storage, seen, action, _after(request, seen.state), actor=request.actor, reason=reason
    )


def rollback(
    storage: Storage, *, actor: str, reason: str, to: str | None = None, override: bool = False
) -> Deployment:
    """Restore the earlier champion `to`. Without one, withdraw the canary or else restore the previous.

    A version whose verdict rests on a removed batch is restored only with `override`. If `to` is the champion
    itself, or there is nothing earlier, the champion loses its updates instead.
    """
    marks.update(storage)
    seen = deployments.current(storage.ledger)
    state = seen.state
    stays = to == state.champion if to else not (state.canary or state.previous)
    if stays and state.champion and updates.line_of(storage.ledger, state.champion).served:
        made = deployments.change(
            storage, seen, DROP_UPDATES, state.but(frozen=True), actor=actor, reason=reason
        )
        updates.discard(storage, versions.get(storage.ledger, state.champion))
        return made
    if to is None and state.canary:
        state = state.without(state.canary)
    elif to is None and not state.previous:
        raise RefusedError("There is no earlier champion to return to.")
    else:
        target = state.previous[-1] if to is None else _earlier_champion(storage.ledger, state, to)
        judged = verdicts.latest(storage.ledger, target)
        if judged and judged.marks and not override:
            raise RefusedError(
                f"{marks.in_words(judged.marks)} To return to it all the same, add --override."
            )
        state, reason = _restored(storage, state, target), _with_marks(storage.ledger, target, reason)
    return deployments.change(storage, seen, "rollback", state.but(frozen=True), actor=actor, reason=reason)


def earlier_champions(ledger: Ledger) -> list[str]:
    """The versions that a rollback can restore. The previous champion is first, then the latest others."""
    history = deployments.history(ledger)
    state = history[-1].state if history else State()
    names = dict.fromkeys([*state.previous[-1:], *(made.state.champion for made in reversed(history))])
    kept = {version.name for version in versions.every(ledger) if not version.cleared}
    return [name for name in names if name and name in kept and name != state.champion]


def reject(
    storage: Storage, version: str, *, actor: str, reason: str, question: questions.Question | None = None
) -> Deployment:
    """Turn a version down. If it is the shadow or the canary, that ends."""
    seen = deployments.current(storage.ledger)
    if question:
        questions.require_open(storage.ledger, question)
    if seen.state.champion == version:
        raise RefusedError(f"{version} is the champion. To stop serving it, roll back.")
    state = seen.state.without(version).but(rejected=(*_but_for(version, seen.state.rejected), version))
    return deployments.change(storage, seen, "reject", state, actor=actor, reason=reason)


def set_frozen(storage: Storage, frozen: bool, *, actor: str, reason: str) -> Deployment:
    seen = deployments.current(storage.ledger)
    if seen.state.frozen == frozen:
        return seen
    action = "freeze" if frozen else "unfreeze"
    return deployments.change(
        storage, seen, action, seen.state.but(frozen=frozen), actor=actor, reason=reason
    )


def set_updates_approved(storage: Storage, approved: bool, *, actor: str, reason: str) -> Deployment:
    seen = deployments.current(storage.ledger)
    if seen.state.updates_approved == approved:
        return seen
    action, state = (
        "approve updates" if approved else "revoke updates",
        seen.state.but(updates_approved=approved),
    )
    return deployments.change(storage, seen, action, state, actor=actor, reason=reason)


def check(ledger: Ledger, request: Request, state: State) -> verdicts.StoredVerdict:
    """Raise unless the request may go ahead from `state`; return the verdict that it rests on."""
    name = request.version
    if request.question:
        questions.require_open(ledger, request.question)
    if request.automatic and state.frozen:
        raise NothingToDoError("Automatic promotion is paused. `clickgate unfreeze` resumes it.")
    if request.automatic and name in state.rejected:
        raise NothingToDoError(f"{name} was rejected, so only a person can promote it.")
    if state.champion == name and request.rank_by is None:
        raise RefusedError(f"{name} is already the champion.")
    if request.role != "champion" and state.champion is None:
        raise RefusedError(f"A {request.role} runs beside a champion, and there is none yet.")
    judged = verdicts.latest(ledger, name)
    if judged is None:
        raise RefusedError(f"{name} has no verdict. Judge it with `clickgate gate {name}`.")
    if state.champion == name:  # Only the blend is on trial.
        return judged
    if judged.marks and not request.override:
        raise RefusedError(
            f"{marks.in_words(judged.marks)} To go ahead all the same, add --override and --reason."
        )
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


def _with_marks(ledger: Ledger, version: str, reason: str) -> str:
    """The reason for the ledger, which also says if a version with a mark is being put into service."""
    found = marks.in_words(marks.of(ledger, version))
    return f"{reason} ({found})".strip() if found else reason


def _earlier_champion(ledger: Ledger, state: State, name: str) -> str:
    if name == state.champion:
        raise RefusedError(f"{name} is already the champion.")
    if not any(made.state.champion == name for made in deployments.history(ledger)):
        known = ", ".join(earlier_champions(ledger)) or "none"
        raise RefusedError(f"{name} has never been the champion. Earlier champions: {known}.")
    return name


def _restored(storage: Storage, state: State, target: str) -> State:
    """The state with `target` as its champion again.

    A further rollback then goes to the champion before `target` or, if this was a step forward, undoes it.
    """
    versions.read_file(storage.files, versions.get(storage.ledger, target), MODEL_FILE)
    places = [place for place, name in enumerate(state.previous) if name == target]
    previous = state.previous[: places[-1]] if places else (*state.previous, state.champion)
    # As with a promotion, the canary was judged against the champion that is leaving.
    state = state.without(state.canary) if state.canary else state
    rejected = _but_for(target, state.rejected)
    return state.without(target).but(champion=target, previous=previous, rejected=rejected)


def _but_for(version: str, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if name != version)


def _after(request: Request, state: State) -> State:
    state = state.without(request.version).but(rejected=_but_for(request.version, state.rejected))
    if request.role == "shadow":
        return state.but(shadow=request.version)
    if request.role == "canary":
        return state.but(
            canary=request.version, canary_share=request.canary_share, canary_rank_by=request.rank_by
        )
    # A canary was judged against the champion that is leaving, so its trial ends too.
    state = state.without(state.canary) if state.canary else state
    previous = (*state.previous, state.champion) if state.champion else state.previous
    return state.but(champion=request.version, previous=previous)

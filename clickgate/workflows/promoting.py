"""Changing what is served. `actor` and `reason` go into the ledger; the actor is your login by default."""

from clickgate.config.values import Frozen
from clickgate.errors import InputError, NothingToDoError
from clickgate.registry import changes, deployments, promotion, verdicts, versions
from clickgate.registry.manifest import sparsity_in_words
from clickgate.runtime.login import login
from clickgate.storage import journal
from clickgate.storage.workspace import Workspace
from clickgate.workflows import judging
from clickgate.workflows.calling import tracked, workflow
from clickgate.workflows.status import Serving


class Proposal(Frozen):
    """A promotion that has been rehearsed, as it is put to the person who approves it."""

    question: str
    notes: tuple[str, ...]
    """Plain sentences on what approving would change."""
    gated: judging.Gated


@workflow
@tracked
def promote(
    workspace: Workspace,
    version: str,
    *,
    shadow: bool = False,
    canary: float | None = None,
    override: bool = False,
    automatic: bool = False,
    reason: str = "",
    actor: str = "",
) -> Serving:
    """Package a version, prove that its Bento gives the gate's scores, and serve it.

    It becomes the champion, the `shadow`, or a `canary` on that share of traffic. `override` goes ahead
    without a pass. `automatic` says that no person approved it, so a freeze stops it.
    """
    request = _request(workspace, version, shadow, canary, override, automatic, reason, actor)
    return Serving.of(promotion.promote(workspace, request, lambda name: _prove(workspace, name)).state)


@workflow
def rehearse(
    workspace: Workspace,
    version: str,
    *,
    shadow: bool = False,
    canary: float | None = None,
    override: bool = False,
    automatic: bool = False,
    reason: str = "",
) -> judging.Gated:
    """Do all that `promote` does, but change nothing. Returns the verdict that a promotion would rest on."""
    request = _request(workspace, version, shadow, canary, override, automatic, reason, "")
    promotion.check(workspace, request, deployments.current(workspace).state)
    _prove(workspace, request.version)
    return judging.verdict(workspace, request.version)


@workflow
def propose(
    workspace: Workspace,
    version: str | None,
    *,
    shadow: bool = False,
    canary: float | None = None,
    override: bool = False,
    reason: str = "",
) -> Proposal:
    """Rehearse the promotion of the version named, or else of the newest, and put it as a question."""
    name = _challenger(workspace, version)
    _request(workspace, name, shadow, canary, override, False, reason, "")  # refuse a wrong form at once
    judged = verdicts.latest(workspace, name)
    if judged is None or judged.champion != deployments.current(workspace).state.champion:
        judging.judge(workspace, name)
    gated = rehearse(workspace, name, shadow=shadow, canary=canary, override=override, reason=reason)
    role = "shadow" if shadow else f"canary on {changes.percent(canary)} of traffic" if canary else "champion"
    overriding = "" if gated.verdict == "pass" else f", overriding its verdict of {gated.verdict}"
    rejection = changes.rejections(workspace).get(name)
    notes = (
        f"Served when this was asked. {Serving.of(deployments.current(workspace).state).summary}.",
        reason and f"The reason given: {reason}",
        rejection and f"{name} was rejected before, {rejection.signature}",
        gated.sparsity and sparsity_in_words(gated.sparsity),
    )
    question = f"Serve {name} as {role}{overriding}?"
    return Proposal(question=question, notes=tuple(str(note) for note in notes if note), gated=gated)


@workflow
def approve(workspace: Workspace, version: str, question: str, *, reason: str = "", actor: str = "") -> None:
    """Record that a person said yes to a proposal. `promote` carries it out."""
    said = {"subject": version, "text": f"Approved: {question}", "actor": actor or login(), "reason": reason}
    journal.add(workspace, journal.Entry(time=workspace.now(), kind="approval", **said))


@workflow
@tracked
def reject(workspace: Workspace, version: str, *, reason: str = "", actor: str = "") -> Serving:
    """Turn a version down, so that it is not offered again. A person can still promote it by name."""
    name = versions.get(workspace, version).name
    return Serving.of(promotion.reject(workspace, name, actor=actor or login(), reason=reason).state)


@workflow
def offer(workspace: Workspace, version: str) -> None:
    """Raise `NothingToDoError` unless the version is worth promoting: it passed, and nobody has decided."""
    gated = judging.verdict(workspace, version)
    if gated.verdict != "pass":
        raise NothingToDoError(f"{gated.version}: {gated.verdict}. {gated.reason}")
    if gated.version == deployments.current(workspace).state.champion:
        raise NothingToDoError(f"{gated.version} is already the champion.")
    if rejection := changes.rejections(workspace).get(gated.version):
        raise NothingToDoError(f"{gated.version} was rejected {rejection.signature}")


@workflow
@tracked
def withdraw(workspace: Workspace, version: str, *, reason: str = "", actor: str = "") -> Serving:
    """End a version's run as shadow or canary."""
    name = versions.get(workspace, version).name
    return Serving.of(deployments.withdraw(workspace, name, actor=actor or login(), reason=reason).state)


@workflow
@tracked
def rollback(workspace: Workspace, *, to: str | None = None, reason: str = "", actor: str = "") -> Serving:
    """Withdraw the canary or, without one, restore the previous champion. Pauses automatic promotion.

    `to` restores that earlier champion instead, and ends any canary.
    """
    name = None if to is None else versions.get(workspace, to).name
    return Serving.of(promotion.rollback(workspace, to=name, actor=actor or login(), reason=reason).state)


@workflow
def set_frozen(workspace: Workspace, frozen: bool, *, reason: str = "", actor: str = "") -> Serving:
    """Pause automatic promotion, or resume it."""
    return Serving.of(promotion.set_frozen(workspace, frozen, actor=actor or login(), reason=reason).state)


def _challenger(workspace: Workspace, version: str | None) -> str:
    if version:
        return versions.get(workspace, version).name
    known = versions.every(workspace)
    if not known:
        raise InputError("There is no version yet. Train one first.")
    if rejection := changes.rejections(workspace).get(known[-1].name):
        raise NothingToDoError(
            f"The newest version is offered again only by name: "
            f"{known[-1].name} was rejected {rejection.signature}"
        )
    return known[-1].name


def _request(
    workspace: Workspace,
    version: str,
    shadow: bool,
    canary: float | None,
    override: bool,
    automatic: bool,
    reason: str,
    actor: str,
) -> promotion.Request:
    if shadow and canary is not None:
        raise InputError("Choose --shadow or --canary, not both.")
    return promotion.Request(
        version=versions.get(workspace, version).name,
        actor=actor or login(),
        reason=reason,
        role="shadow" if shadow else "champion" if canary is None else "canary",
        canary_share=canary or 0,
        override=override,
        automatic=automatic,
    )


def _prove(workspace: Workspace, version: str) -> None:
    from clickgate.serving.bento import smoke

    smoke.build_and_try(workspace, version)

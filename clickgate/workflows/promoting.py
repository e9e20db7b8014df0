"""Changing what is served. `actor` and `reason` go into the ledger; the actor is your login by default."""

import getpass

from clickgate.errors import InputError, NothingToDoError
from clickgate.registry import deployments, promotion, verdicts, versions
from clickgate.storage.workspace import Workspace
from clickgate.workflows import judging
from clickgate.workflows.calling import workflow
from clickgate.workflows.status import Serving


@workflow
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
def choose_challenger(workspace: Workspace, version: str | None) -> str:
    """The version named, or else the newest. It is judged again if its verdict is on another champion."""
    known = versions.every(workspace)
    if not known:
        raise InputError("There is no version yet. Train one first.")
    name = versions.get(workspace, version).name if version else known[-1].name
    judged = verdicts.latest(workspace, name)
    if judged is None or judged.champion != deployments.current(workspace).state.champion:
        judging.judge(workspace, name)
    return name


@workflow
def offer(workspace: Workspace, version: str) -> None:
    """Raise `NothingToDoError` unless the version is worth promoting: it passed, and is not the champion."""
    gated = judging.verdict(workspace, version)
    if gated.verdict != "pass":
        raise NothingToDoError(f"{gated.version}: {gated.verdict}. {gated.reason}")
    if gated.version == deployments.current(workspace).state.champion:
        raise NothingToDoError(f"{gated.version} is already the champion.")


@workflow
def withdraw(workspace: Workspace, version: str, *, reason: str = "", actor: str = "") -> Serving:
    """End a version's run as shadow or canary."""
    name = versions.get(workspace, version).name
    return Serving.of(deployments.withdraw(workspace, name, actor=actor or _login(), reason=reason).state)


@workflow
def rollback(workspace: Workspace, *, reason: str = "", actor: str = "") -> Serving:
    """Withdraw the canary or, without one, restore the previous champion. Pauses automatic promotion."""
    return Serving.of(promotion.rollback(workspace, actor=actor or _login(), reason=reason).state)


@workflow
def set_frozen(workspace: Workspace, frozen: bool, *, reason: str = "", actor: str = "") -> Serving:
    """Pause automatic promotion, or resume it."""
    return Serving.of(promotion.set_frozen(workspace, frozen, actor=actor or _login(), reason=reason).state)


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
        actor=actor or _login(),
        reason=reason,
        role="shadow" if shadow else "champion" if canary is None else "canary",
        canary_share=canary or 0,
        override=override,
        automatic=automatic,
    )


def _prove(workspace: Workspace, version: str) -> None:
    from clickgate.serving.bento import smoke

    smoke.build_and_try(workspace, version)


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run as a user id that has no name
        return "unknown"

"""Changing what is served. `actor` and `reason` go into the ledger; the actor is your login by default."""

from clickgate.config.blend import check_blend, parse_blend
from clickgate.errors import InputError, NothingToDoError, RefusedError
from clickgate.objectives import objectives_of
from clickgate.registry import changes, deployments, promotion, versions
from clickgate.runtime.login import login
from clickgate.workflows import judging
from clickgate.workflows.calling import tracked, workflow
from clickgate.workflows.status import Serving
from clickgate.workflows.workspace import Workspace


@workflow
@tracked
def promote(
    workspace: Workspace,
    version: str,
    *,
    shadow: bool = False,
    canary: float | None = None,
    rank_by: str | None = None,
    override: bool = False,
    automatic: bool = False,
    reason: str = "",
    actor: str = "",
) -> Serving:
    """Package a version, prove that its Bento gives the gate's scores, and serve it.

    It becomes the champion, the `shadow`, or a `canary` on that share of traffic. `override` goes ahead
    without a pass. `automatic` says that no person approved it, so a freeze stops it. A canary may
    try another `rank_by`, and the champion's own version can then be that canary.

    >>> clickgate.promote("ads", "v1", reason="the first model").champion
    'v1'
    """
    request = request_of(workspace, version, shadow, canary, override, automatic, reason, actor, rank_by)
    return Serving.of(
        promotion.promote(workspace.storage, request, lambda name: prove(workspace, name)).state
    )


@workflow
def rehearse(
    workspace: Workspace,
    version: str,
    *,
    shadow: bool = False,
    canary: float | None = None,
    rank_by: str | None = None,
    override: bool = False,
    automatic: bool = False,
    reason: str = "",
) -> judging.JudgedVersion:
    """Do all that `promote` does, but change nothing. Returns the verdict that a promotion would rest on."""
    request = request_of(workspace, version, shadow, canary, override, automatic, reason, "", rank_by)
    promotion.check(workspace.ledger, request, deployments.current(workspace.ledger).state)
    prove(workspace, request.version)
    return judging.verdict(workspace, request.version)


@workflow
@tracked
def reject(workspace: Workspace, version: str, *, reason: str = "", actor: str = "") -> Serving:
    """Turn a version down, and end it as shadow or canary. Only a person who names it can then promote it.

    >>> clickgate.reject("ads", "v3", reason="not wanted").champion
    'v1'
    """
    name = versions.get(workspace.ledger, version).name
    return Serving.of(promotion.reject(workspace.storage, name, actor=actor or login(), reason=reason).state)


@workflow
def offer(workspace: Workspace, version: str) -> None:
    """Raise `NothingToDoError` unless the version is worth promoting: it passed, and nobody has decided."""
    gated = judging.verdict(workspace, version)
    if gated.verdict != "pass":
        raise NothingToDoError(f"{gated.version}: {gated.verdict}. {gated.reason}")
    if gated.version == deployments.current(workspace.ledger).state.champion:
        raise NothingToDoError(f"{gated.version} is already the champion.")
    if rejection := changes.rejections(workspace.ledger).get(gated.version):
        raise NothingToDoError(f"{gated.version} was rejected {rejection.signature}")


@workflow
@tracked
def withdraw(workspace: Workspace, version: str, *, reason: str = "", actor: str = "") -> Serving:
    """End a version's run as shadow or canary.

    >>> clickgate.withdraw("ads", "v2").canary is None
    True
    """
    name = versions.get(workspace.ledger, version).name
    return Serving.of(
        deployments.withdraw(workspace.storage, name, actor=actor or login(), reason=reason).state
    )


@workflow
@tracked
def rollback(
    workspace: Workspace, *, to: str | None = None, override: bool = False, reason: str = "", actor: str = ""
) -> Serving:
    """Withdraw the canary or, without one, restore the previous champion. Pauses automatic promotion.

    `to` restores that earlier champion instead, and ends any canary. `override` is needed to restore a
    version that learned from a removed batch, or whose verdict rests on one. Naming the champion drops its
    updates.

    >>> serving = clickgate.rollback("ads", reason="fewer clicks")
    >>> serving.champion, serving.frozen
    ('v1', True)
    """
    name = None if to is None else versions.get(workspace.ledger, to).name
    made = promotion.rollback(
        workspace.storage, to=name, override=override, actor=actor or login(), reason=reason
    )
    return Serving.of(made.state)


@workflow
def freeze(workspace: Workspace, *, reason: str = "", actor: str = "") -> Serving:
    """Pause automatic promotion.

    >>> clickgate.freeze("ads", reason="the holidays").frozen
    True
    """
    return Serving.of(
        promotion.set_frozen(workspace.storage, True, actor=actor or login(), reason=reason).state
    )


@workflow
def unfreeze(workspace: Workspace, *, reason: str = "", actor: str = "") -> Serving:
    """Resume automatic promotion.

    >>> clickgate.unfreeze("ads").frozen
    False
    """
    return Serving.of(
        promotion.set_frozen(workspace.storage, False, actor=actor or login(), reason=reason).state
    )


@workflow
def approve_updates(
    workspace: Workspace, *, revoke: bool = False, reason: str = "", actor: str = ""
) -> Serving:
    """Let `follow` serve each update that passes the gate, of this champion and of later ones.

    >>> clickgate.approve_updates("ads").updates_approved
    True
    """
    made = promotion.set_updates_approved(
        workspace.storage, not revoke, actor=actor or login(), reason=reason
    )
    return Serving.of(made.state)


def request_of(
    workspace: Workspace,
    version: str,
    shadow: bool,
    canary: float | None,
    override: bool,
    automatic: bool,
    reason: str,
    actor: str,
    rank_by: str | None = None,
) -> promotion.Request:
    if shadow and canary is not None:
        raise InputError("A version can be the shadow or the canary, not both.")
    found = versions.get(workspace.ledger, version)
    if rank_by is not None:
        _require_usable_blend(workspace, found, rank_by)
    return promotion.Request(
        version=found.name,
        rank_by=rank_by,
        actor=actor or login(),
        reason=reason,
        role="shadow" if shadow else "champion" if canary is None else "canary",
        canary_share=canary or 0,
        override=override,
        automatic=automatic,
    )


def _require_usable_blend(workspace: Workspace, version: versions.Version, rank_by: str) -> None:
    schema = version.manifest.log_schema
    predicted = objectives_of(schema).names
    try:
        if lacking := [
            n for n in parse_blend(rank_by).names if n in workspace.config.objectives and n not in predicted
        ]:
            raise ValueError(f"{version.name} does not predict {lacking[0]}")
        check_blend(rank_by, predicted, dict(schema.log_fields))
    except ValueError as error:
        raise InputError(f"--rank-by: {error}.") from None


def prove(workspace: Workspace, version: str) -> None:
    """Build the version's Bento, and raise unless it returns the gate's own scores."""
    from clickgate.serving.bento import smoke

    if workspace.config.serving.native_cpu:
        from clickgate.scoring.library.bundle import require_kernel

        try:
            require_kernel(versions.load_model(workspace.files, versions.get(workspace.ledger, version)))
        except RefusedError as error:
            raise RefusedError(
                f"With serving.native_cpu, your servers must be able to run {version}. {error}"
            ) from None
    smoke.build_and_try(workspace.storage, workspace.config, version)

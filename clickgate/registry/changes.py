"""Says in words what each deployment changed. A deployment itself holds only the state after it."""

from dataclasses import dataclass
from itertools import pairwise

from clickgate.registry import deployments
from clickgate.registry.deployments import DROP_UPDATES, Deployment, State
from clickgate.storage.ledger import Ledger


@dataclass(frozen=True)
class DescribedChange:
    deployment: Deployment
    version: str | None
    """The version that was promoted, withdrawn, restored or rejected."""
    text: str
    moves_traffic: bool
    """The champion, the shadow, the canary or its share changed."""


def every(ledger: Ledger) -> list[DescribedChange]:
    """Every change to what is served, in words, oldest first."""
    return [
        DescribedChange(
            made,
            *_describe(made.action, before.state, made.state),
            bool(_role_changes(before.state, made.state)),
        )
        for before, made in pairwise([Deployment(), *deployments.history(ledger)])
    ]


def rejections(ledger: Ledger) -> dict[str, Deployment]:
    """Each version that stands rejected, with who rejected it and why."""
    standing = deployments.current(ledger).state.rejected
    history = deployments.history(ledger) if standing else ()
    rejects = {made.state.rejected[-1]: made for made in history if made.action == "reject"}
    return {version: rejects[version] for version in standing}


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def _describe(action: str, before: State, after: State) -> tuple[str | None, str]:
    if action == "reject":
        name = after.rejected[-1]
        role = before.role_of(name) if not after.role_of(name) else None
        return name, f"{name} was rejected" + (f", and ended as the {role}" if role else "")
    changes = _role_changes(before, after)
    if action.startswith("shadow") and not changes:
        changes = [(after.shadow, f"{after.shadow} stays the shadow")]
    if action.startswith("canary") and not changes:
        changes = [(after.canary, f"{after.canary} stays the canary")]
    if action == DROP_UPDATES:
        changes = [(after.champion, f"{after.champion} lost its updates")]
    if before.updates_approved != after.updates_approved:
        changes.append(
            (None, f"Updates were {'approved' if after.updates_approved else 'no longer approved'}")
        )
    if before.frozen != after.frozen:
        subject = "automatic" if changes else "Automatic"
        changes.append((None, f"{subject} promotion was {'paused' if after.frozen else 'resumed'}"))
    text = "; ".join(text for _, text in changes) + (", by an override" if "override" in action else "")
    return (changes[0][0] if changes else None), text


def _role_changes(before: State, after: State) -> list[tuple[str | None, str]]:
    """Each version whose role changed, with a phrase for it. New roles come before ended ones."""
    changes: list[tuple[str | None, str]] = []
    if after.champion != before.champion:
        in_place = f" in place of {before.champion}" if before.champion else ""
        changes.append((after.champion, f"{after.champion} became the champion{in_place}"))
    if after.canary and after.trial != before.trial:
        share, blend = percent(after.canary_share), after.canary_rank_by
        ranking = f", ranking by {blend}" if blend else ""
        changes.append((after.canary, f"{after.canary} became the canary, on {share} of traffic{ranking}"))
    if after.shadow and after.shadow != before.shadow:
        changes.append((after.shadow, f"{after.shadow} became the shadow"))
    for role, version in (("canary", before.canary), ("shadow", before.shadow)):
        was_own_canary = version == before.champion and not after.canary
        if version and (after.role_of(version) is None or was_own_canary):
            changes.append(
                (version, f"the {role} {version} ended" if changes else f"The {role} {version} ended")
            )
    return changes

"""What is served, and the append-only record of who changed it, when and why."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import Field

from clickgate.config.gate import Gate
from clickgate.config.values import Frozen
from clickgate.errors import InputError, RefusedError
from clickgate.registry import marks, updates, versions
from clickgate.storage import version_rows
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage

DROP_UPDATES = "drop updates"
"""The action of a rollback that leaves the champion as it was promoted."""


class State(Frozen):
    """Which versions are served, and what a rollback or an automatic promotion may do next."""

    champion: str | None = None
    shadow: str | None = None
    canary: str | None = None
    canary_share: float = 0
    canary_rank_by: str | None = Field(None, exclude_if=lambda text: text is None)
    """What the canary ranks by in place of `rank_by`. With it, the champion can be its own canary."""
    frozen: bool = False
    """Automatic promotion is paused."""
    updates_approved: bool = Field(False, exclude_if=lambda approved: not approved)
    """A person has allowed `follow` to serve the updates of whichever version is the champion."""
    previous: tuple[str, ...] = ()
    """Earlier champions, oldest first. A rollback returns to the last."""
    rejected: tuple[str, ...] = ()
    """Versions that a person turned down, the latest last. They are not offered again."""

    def but(self, **changes: Any) -> "State":
        return self.model_copy(update=changes)

    @property
    def trial(self) -> tuple[str | None, float, str | None]:
        """The canary, its share and its blend. A change of any begins a new experiment."""
        return self.canary, self.canary_share, self.canary_rank_by

    def role_of(self, version: str) -> str | None:
        return next(
            (role for role in ("champion", "canary", "shadow") if getattr(self, role) == version), None
        )

    def without(self, version: str) -> "State":
        """This state with `version` neither shadow nor canary."""
        state = self.but(shadow=None) if self.shadow == version else self
        return (
            state.but(canary=None, canary_share=0.0, canary_rank_by=None) if self.canary == version else state
        )


@dataclass(frozen=True)
class Deployment:
    """One action on what is served, with the state that it led to."""

    number: int = 0
    action: str = ""
    state: State = State()  # noqa: RUF009 (it is frozen)
    actor: str = ""
    reason: str = ""
    created: datetime | None = None

    @property
    def signature(self) -> str:
        return f"by {self.actor}: {self.reason}" if self.reason else f"by {self.actor}"


def current(ledger: Ledger) -> Deployment:
    return next(iter(_newest(ledger, 1)), Deployment())


def history(ledger: Ledger) -> list[Deployment]:
    """Every change to what is served, oldest first."""
    return _newest(ledger)[::-1]


def change(
    storage: Storage, seen: Deployment, action: str, state: State, *, actor: str, reason: str
) -> Deployment:
    """Follow `seen` with `state`, in one transaction. Refused if anything else has followed it first."""
    deployment = Deployment(seen.number + 1, action, state, actor, reason, storage.now())
    row = vars(deployment) | {"state": state.model_dump(mode="json")}
    try:
        with storage.ledger.transaction() as connection:
            for name in filter(None, (state.champion, state.shadow, state.canary)):
                if versions.is_cleared(connection, name):
                    raise RefusedError(f"Retention has cleared the files of {name}.")
            version_rows.add_deployment(connection, row)
    except version_rows.OvertakenError:
        winner = current(storage.ledger)
        raise RefusedError(
            f"What is served changed meanwhile ({winner.action} by {winner.actor}; the champion is "
            f"{winner.state.champion}). Look at `clickgate status`, then try again."
        ) from None
    return deployment


def withdraw(storage: Storage, version: str, *, actor: str, reason: str) -> Deployment:
    """End a version's run as shadow or canary."""
    seen = current(storage.ledger)
    if version not in (seen.state.shadow, seen.state.canary):
        raise RefusedError(f"{version} is neither the shadow nor the canary.")
    return change(storage, seen, "withdraw", seen.state.without(version), actor=actor, reason=reason)


def version_or_champion(ledger: Ledger, name: str | None) -> versions.Version:
    name = name or current(ledger).state.champion
    if name is None:
        raise InputError("There is no champion yet. Make one with `clickgate run FILE`, or name a version.")
    return versions.get(ledger, name)


def version_or_as_served(ledger: Ledger, name: str | None) -> versions.Version:
    """The version named, as it was registered; or else the champion with the update that is served."""
    found = version_or_champion(ledger, name)
    return found if name else updates.as_served(ledger, found)


def anchor(ledger: Ledger, gate: Gate) -> str | None:
    """The fixed earlier version that every challenger is also held to: `gate.anchor`, or the first champion.

    A version that learned from a removed batch sets no standard, so the next champion takes its place.
    """
    marked = marks.learners(ledger)
    if gate.anchor and gate.anchor not in marked:
        return gate.anchor
    champions = dict.fromkeys(made.state.champion for made in history(ledger))
    clean = (name for name in champions if name and name not in marked)
    return next((name for name in clean if not versions.get(ledger, name).cleared), None)


def protected(ledger: Ledger, gate: Gate, rollbacks: int = 3) -> set[str]:
    """The versions that are served, that the gate needs, or that `rollbacks` rollbacks would return to."""
    state = current(ledger).state
    names = (state.champion, state.shadow, state.canary, anchor(ledger, gate), *state.previous[-rollbacks:])
    return {name for name in names if name}


def _newest(ledger: Ledger, limit: int | None = None) -> list[Deployment]:
    rows = version_rows.deployments(ledger, limit)
    return [Deployment(**{**row, "state": State.model_validate(row["state"])}) for row in rows]

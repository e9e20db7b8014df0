"""What is served, and the append-only record of who changed it, when and why."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from clickgate.config.values import Frozen
from clickgate.errors import InputError, RefusedError
from clickgate.registry import versions
from clickgate.storage import receipts, tables
from clickgate.storage.workspace import Workspace


class State(Frozen):
    champion: str | None = None
    shadow: str | None = None
    canary: str | None = None
    canary_share: float = 0
    frozen: bool = False
    """Automatic promotion is paused."""
    previous: tuple[str, ...] = ()
    """Earlier champions, oldest first. A rollback returns to the last."""
    rejected: tuple[str, ...] = ()
    """Versions that a person turned down, the latest last. They are not offered again."""

    def but(self, **changes: Any) -> "State":
        return self.model_copy(update=changes)

    def role_of(self, version: str) -> str | None:
        return next(
            (role for role in ("champion", "canary", "shadow") if getattr(self, role) == version), None
        )

    def without(self, version: str) -> "State":
        """This state with `version` neither shadow nor canary."""
        state = self.but(shadow=None) if self.shadow == version else self
        return state.but(canary=None, canary_share=0.0) if self.canary == version else state


@dataclass(frozen=True)
class Deployment:
    number: int = 0
    action: str = ""
    state: State = State()  # noqa: RUF009 (it is frozen)
    actor: str = ""
    reason: str = ""
    created: datetime | None = None

    @property
    def signature(self) -> str:
        return f"by {self.actor}: {self.reason}" if self.reason else f"by {self.actor}"


def current(workspace: Workspace) -> Deployment:
    query = sa.select(tables.deployments).order_by(tables.deployments.c.number.desc()).limit(1)
    return next(iter(_read(workspace, query)), Deployment())


def history(workspace: Workspace) -> list[Deployment]:
    """Oldest first."""
    return _read(workspace, sa.select(tables.deployments).order_by(tables.deployments.c.number))


def change(
    workspace: Workspace, seen: Deployment, action: str, state: State, *, actor: str, reason: str
) -> Deployment:
    """Follow `seen` with `state`, in one transaction. Refused if anything else has followed it first."""
    deployment = Deployment(seen.number + 1, action, state, actor, reason, workspace.now())
    row = vars(deployment) | {"state": state.model_dump(mode="json")}
    try:
        with workspace.ledger.transaction() as connection:
            for name in filter(None, (state.champion, state.shadow, state.canary)):
                if versions.is_cleared(connection, name):
                    raise RefusedError(f"Retention has cleared the files of {name}.")
            connection.execute(tables.deployments.insert().values(row))
            receipts.owe(connection, tables.deployments, deployment.number)
    except sa.exc.IntegrityError:
        winner = current(workspace)
        raise RefusedError(
            f"What is served changed meanwhile ({winner.action} by {winner.actor}; the champion is "
            f"{winner.state.champion}). Look at `clickgate status`, then try again."
        ) from None
    return deployment


def withdraw(workspace: Workspace, version: str, *, actor: str, reason: str) -> Deployment:
    """End a version's run as shadow or canary."""
    seen = current(workspace)
    if version not in (seen.state.shadow, seen.state.canary):
        raise RefusedError(f"{version} is neither the shadow nor the canary.")
    return change(workspace, seen, "withdraw", seen.state.without(version), actor=actor, reason=reason)


def version_or_champion(workspace: Workspace, name: str | None) -> versions.Version:
    name = name or current(workspace).state.champion
    if name is None:
        raise InputError("There is no champion yet. Make one with `clickgate run FILE`, or name a version.")
    return versions.get(workspace, name)


def anchor(workspace: Workspace) -> str | None:
    """The fixed earlier version that every challenger must also hold the line against."""
    champions = (deployment.state.champion for deployment in history(workspace))
    return workspace.config.gate.anchor or next(filter(None, champions), None)


def protected(workspace: Workspace, rollbacks: int = 3) -> set[str]:
    """The versions that are served, that the gate needs, or that `rollbacks` rollbacks would return to."""
    state = current(workspace).state
    names = (state.champion, state.shadow, state.canary, anchor(workspace), *state.previous[-rollbacks:])
    return {name for name in names if name}


def _read(workspace: Workspace, query: sa.Select[Any]) -> list[Deployment]:
    with workspace.ledger.read() as connection:
        rows = connection.execute(query).mappings().all()
    return [Deployment(**{**row, "state": State.model_validate(row["state"])}) for row in rows]

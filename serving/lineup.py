"""The versions that are being served, and the thread that keeps them in step with the ledger."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from clickgate.config.schema import RESERVED, Schema
from clickgate.features.stages import stages
from clickgate.features.views import View, views
from clickgate.ingestion.values.chunks import folded
from clickgate.registry import deployments, updates, versions
from clickgate.registry.updates import Update
from clickgate.scoring.model import CompiledModel, load
from clickgate.serving import metrics
from clickgate.serving.requests.derived_fields import DerivedFields
from clickgate.serving.warming import warmed_up
from clickgate.storage.manifest import MODEL_FILE
from clickgate.storage.stores import Storage

Role = Literal["champion", "canary", "shadow"]

POLL_SECONDS = 0.2
RETRY_SECONDS = 10
"""A version that failed to load is tried again, since the fault may have been the file store's."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class ServedVersion:
    """A loaded version in its role."""

    name: str
    role: Role
    model: CompiledModel
    update: Update | None = None
    """The champion's update that `model` is, if it is one."""

    @cached_property
    def views(self) -> tuple[View, ...]:
        return views(self.model.schema)

    @cached_property
    def read_names(self) -> frozenset[str]:
        """The names of the columns that the version reads or gives a role, in `folded` spelling."""
        schema, columns = self.model.schema, self.model.schema.columns
        labels = (objective.name for objective in self.model.objectives)
        roles = filter(None, (*labels, columns.time, columns.id, columns.weight, columns.impressions))
        return frozenset(map(folded, (*roles, *RESERVED, *dict(schema.row_fields), *schema.derived)))

    @cached_property
    def stages(self) -> list[tuple[DerivedFields | None, tuple[View, ...]]]:
        """Each round's derived fields, and the views that are looked up after them."""
        schema = self.model.schema
        return [
            (DerivedFields(schema, one.derived) if one.derived else None, one.views) for one in stages(schema)
        ]


@dataclass(frozen=True)
class Lineup:
    """The versions being served. It is replaced whole, so no request sees half of a change."""

    champion: ServedVersion
    canary: ServedVersion | None = None
    canary_share: float = 0
    shadow: ServedVersion | None = None
    canary_rank_by: str | None = None

    @property
    def members(self) -> list[ServedVersion]:
        return [served for served in (self.champion, self.canary, self.shadow) if served is not None]

    def choose(self, sticky_key: bytes) -> ServedVersion:
        """Pick the canary or the champion. A key gets the same pick in every process.

        A key that has the canary keeps it when the canary's share grows.
        """
        if self.canary is None:
            return self.champion
        digest = hashlib.blake2b(sticky_key, digest_size=8, key=self.canary.name.encode()).digest()
        return self.canary if int.from_bytes(digest) < self.canary_share * 2**64 else self.champion


class LedgerFollower:
    def __init__(
        self, storage: Storage, prepare: Callable[[Schema], None], on_poll: Callable[[], None]
    ) -> None:
        """`prepare` is called with a version's schema before the version gets traffic."""
        self.lineup: Lineup | None = None
        self._storage, self._prepare, self._on_poll = storage, prepare, on_poll
        self._failed: dict[object, float] = {}
        self._held = False
        self._polling = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_polling, name="ledger-follower", daemon=True)

    def hold(self, name: str, content: bytes) -> None:
        """Serve this model alone, whatever the ledger says."""
        self._held, self.lineup = True, Lineup(ServedVersion(name, "champion", warmed_up(load(content))))
        self._on_poll()
        self._prepare(self.lineup.champion.model.schema)

    def start(self) -> None:
        """Load the champion and then poll. Workers share a socket, so none may answer without one."""
        self.poll()
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def poll(self) -> None:
        with self._polling:
            self._on_poll()
            if self._held:
                return
            state = deployments.current(self._storage.ledger).state
            old = self.lineup
            update = updates.line_of(self._storage.ledger, state.champion).served if state.champion else None
            champion = self._serve(state.champion, "champion", update)
            if update and not champion and not (old and old.champion.name == state.champion):
                champion = self._serve(state.champion, "champion")
            champion = champion or (old.champion if old else None)
            if champion is None:
                # Started after the damage: serve what a server that was already running would have kept.
                earlier = (self._serve(name, "champion") for name in reversed(state.previous))
                champion = next(filter(None, earlier), None)
            if champion is None:
                return
            # A champion that is its own canary, to try a blend, has its update on both sides.
            canary = self._serve(
                state.canary, "canary", champion.update if state.canary == champion.name else None
            )
            shadow = self._serve(state.shadow, "shadow")
            new = Lineup(champion, canary, state.canary_share, shadow, state.canary_rank_by)
            if new != old:
                self.lineup = new
                _announce(old, new)

    def _serve(self, name: str | None, role: Role, update: Update | None = None) -> ServedVersion | None:
        attempt = name, update and update.checksums[MODEL_FILE]
        if name is None or time.monotonic() < self._failed.get(attempt, 0):
            return None
        for served in self.lineup.members if self.lineup else ():
            if (served.name, served.update) == (name, update):
                return served if served.role == role else ServedVersion(name, role, served.model, update)
        try:
            version = updates.applied(versions.get(self._storage.ledger, name), update)
            model = warmed_up(load(versions.read_file(self._storage.files, version, MODEL_FILE)))
        except Exception as error:
            now = time.monotonic()
            self._failed = {one: until for one, until in self._failed.items() if until > now}
            self._failed[attempt] = now + RETRY_SECONDS
            metrics.REFUSED.labels(name).inc()
            logger.error("Refused %s as %s: %s", name, role, error)
            return None
        self._prepare(model.schema)
        served = ServedVersion(name, role, model, update)
        _ = served.stages  # so that no request waits for the planning of derived fields
        return served

    def _keep_polling(self) -> None:
        pause = POLL_SECONDS
        while not self._closing.wait(pause):
            try:
                self.poll()
                pause = POLL_SECONDS
            except Exception as error:
                logger.error("Cannot read the ledger, so the served versions stay: %s", error)
                pause = 10 * POLL_SECONDS


def _announce(old: Lineup | None, new: Lineup) -> None:
    for served in old.members if old else ():
        if (served.name, served.role) not in [(one.name, one.role) for one in new.members]:
            metrics.VERSION.labels(served.name, served.role).set(0)
    for served in new.members:
        metrics.VERSION.labels(served.name, served.role).set(1)
        metrics.ROWS.labels(served.name, served.role).inc(0)  # so that the series exists before any traffic
    update = new.champion.update
    metrics.LEARNED_THROUGH.set(update.seen_through.timestamp() if update else 0)
    if (
        update
        and old
        and [(one.name, one.role) for one in old.members] == [(one.name, one.role) for one in new.members]
    ):
        return
    logger.info("Serving %s", ", ".join(f"{served.name} as {served.role}" for served in new.members))

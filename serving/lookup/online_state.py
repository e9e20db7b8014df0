"""What a worker holds of the online store: each view's replica, or else a cache of its entries."""

import logging
from dataclasses import dataclass, field

from clickgate.config.serving import Serving
from clickgate.features.published import PublishedFeatures
from clickgate.features.replica import Replica
from clickgate.features.tables import contents
from clickgate.features.views import View
from clickgate.serving.lookup.cache import Cache
from clickgate.storage.files import Files

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class OnlineState:
    """It is replaced whole at each publish, so no request sees half of a change."""

    published: PublishedFeatures = field(default_factory=PublishedFeatures)
    held: dict[str, Replica | Cache] = field(default_factory=dict)
    reported: set[str] = field(default_factory=set)
    """The views whose expiry has been written to the server's log."""

    def has_rows(self, view: View) -> bool:
        return view.name in self.published.tables and self.published.tables[view.name].has_rows

    def after(self, new: PublishedFeatures, files: Files, settings: Serving) -> "OnlineState":
        """The state for what has now been published. It keeps what it holds of each unchanged view."""
        old, held = self.published, dict[str, Replica | Cache]()
        for name, table in new.tables.items():
            path = new.replicas.get(name)
            if (old.tables.get(name), old.replicas.get(name)) == (table, path):
                held[name] = self.held[name]
            else:
                replica = _mapped(files, path) if path and settings.uses_replicas else None
                held[name] = replica or Cache(settings)
        for path in files.copies(contents.FOLDER):
            if path.endswith(contents.REPLICA_SUFFIX) and path not in new.replicas.values():
                files.forget_copy(path)
        return OnlineState(new, held)


def _mapped(files: Files, path: str) -> Replica | None:
    try:
        replica = Replica.open(files, path)
    except (*contents.UNREADABLE, OSError) as error:
        logger.warning("Requests will read the online store in place of %s: %r", path, error)
        return None
    replica.cells([None])  # so that no request waits for the compiler
    return replica

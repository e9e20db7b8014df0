"""Takes served traffic as far as the log: merges its files, stores the windows that are due, and joins."""

from datetime import datetime

from clickgate.config import Config
from clickgate.labels import scope, state, upgrades
from clickgate.labels.join import join
from clickgate.labels.scope import Span
from clickgate.labels.served import windows
from clickgate.labels.summary import JoinResult
from clickgate.storage import merging
from clickgate.storage.stores import Storage


def label_due(storage: Storage, config: Config, now: datetime) -> tuple[list[Span], JoinResult | None]:
    """Store and label the windows whose wait for clicks has passed, and return them with the join's totals.

    They stay due until `windows.advance` is called. The caller holds `traffic_lock`.
    """
    merge_traffic(storage, config)
    upgrades.adopt_closed_windows(storage, config)
    due = list(windows.due(storage, config, windows.cursor(storage.ledger).closed_through, now))
    for span in due:
        windows.store(storage, config, *span)
    return due, join(storage, config)


def merge_traffic(storage: Storage, config: Config) -> None:
    """Merge the service's small files. The caller holds `traffic_lock`."""
    with storage.ledger.lock("ingest"):
        position = state.load(scope.of_service(storage, config)).position
        merging.merge_traffic(storage, joined_through=position.clicks)

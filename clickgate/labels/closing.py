"""Takes served traffic as far as the log: merges its files, stores the windows that are due, and joins."""

from datetime import datetime

from clickgate.config import Config
from clickgate.labels.join import join
from clickgate.labels.scope import Span
from clickgate.labels.served import compaction, upgrade, windows
from clickgate.labels.summary import Joined
from clickgate.storage.stores import Storage


def label_due(storage: Storage, config: Config, now: datetime) -> tuple[list[Span], Joined | None]:
    """The due windows, which stay due until `windows.advance`. The caller holds `traffic_lock`."""
    compaction.compact(storage, config)
    upgrade.adopt_closed_windows(storage, config)
    due = list(windows.due(storage, config, windows.cursor(storage.ledger).closed_through, now))
    for span in due:
        windows.store(storage, config, *span)
    return due, join(storage, config)

"""Hands the join those windows that were closed when only their labelled rows were kept.

Their rows are in the log already, in the same batches, so the join adds and corrects and stores none twice.
"""

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID
from clickgate.labels import scope
from clickgate.labels.served import traffic, windows
from clickgate.storage import partitions
from clickgate.storage.stores import Storage


def adopt_closed_windows(storage: Storage, config: Config) -> None:
    """It goes back as far as a click is looked for. The caller holds `traffic_lock`."""
    cursor = windows.cursor(storage.ledger)
    if cursor.format > 1:
        return
    end, window = cursor.closed_through, config.monitoring.window
    start = end - scope.of_service(storage, config).reach
    if config.retention.predictions:  # Older clicks may have been cleared.
        start = max(start, storage.now() - min(config.retention.predictions, storage.now() - start))
    due = windows.due(storage, config, traffic.window_start(start, window) + window, storage.now())
    spans = [span for span in due if span[1] <= end]
    # The stored rows come first, so that an id which was served twice stays in the window that has it.
    for first, last in spans:
        own = (
            p for p in partitions.of_batch(storage.ledger, windows.batch_of(last)) if p.kind == partitions.LOG
        )
        if ids := [partitions.scan(storage, partition).select(ID) for partition in own]:
            windows.store(storage, config, first, last, only=pl.concat(ids).collect()[ID])
    for span in spans:
        windows.store(storage, config, *span)
    for path in storage.files.find("feedback/waiting"):
        storage.files.remove(path)
    with storage.ledger.transaction() as connection:
        windows.advance(connection, end)

"""Hands the join those windows that were closed when only their labelled rows were kept.

Their rows are in the log already, in the same batches, so the join adds and corrects and stores none twice.
"""

import polars as pl

from clickgate.config.schema import ID
from clickgate.labels import scope
from clickgate.labels.served import traffic, windows
from clickgate.logs import partitions
from clickgate.storage.workspace import Workspace


def adopt_closed_windows(workspace: Workspace) -> None:
    """It goes back as far as a click is looked for. The caller holds `traffic_lock`."""
    cursor, config = windows.cursor(workspace), workspace.config
    if cursor.format > 1:
        return
    end, window = cursor.closed_through, config.monitoring.window
    start = end - scope.of_service(workspace).reach
    if config.retention.predictions:  # Older clicks may have been cleared.
        start = max(start, workspace.now() - min(config.retention.predictions, workspace.now() - start))
    due = windows.due(workspace, traffic.window_start(start, window) + window, workspace.now())
    spans = [span for span in due if span[1] <= end]
    # The stored rows come first, so that an id which was served twice stays in the window that has it.
    for first, last in spans:
        own = (p for p in partitions.of_batch(workspace, windows.batch_of(last)) if p.kind == partitions.LOG)
        if ids := [partitions.scan(workspace, partition).select(ID) for partition in own]:
            windows.store(workspace, first, last, only=pl.concat(ids).collect()[ID])
    for span in spans:
        windows.store(workspace, *span)
    for path in workspace.files.find("feedback/waiting"):
        workspace.files.remove(path)
    with workspace.ledger.transaction() as connection:
        windows.advance(connection, end)

"""Takes served traffic as far as the log: merges its files, stores the windows that are due, and joins."""

from datetime import datetime

from clickgate.labels.join import join
from clickgate.labels.scope import Span
from clickgate.labels.served import compaction, upgrade, windows
from clickgate.labels.summary import Joined
from clickgate.storage.workspace import Workspace


def label_due(workspace: Workspace, now: datetime) -> tuple[list[Span], Joined | None]:
    """The due windows, which stay due until `windows.advance`. The caller holds `traffic_lock`."""
    compaction.compact(workspace)
    upgrade.adopt_closed_windows(workspace)
    due = list(windows.due(workspace, windows.cursor(workspace).closed_through, now))
    for span in due:
        windows.store(workspace, *span)
    return due, join(workspace)

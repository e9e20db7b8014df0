"""Tells a view whose counts have all expired from a key that has had no traffic.

Both leave a row without counts. The model has learned what that means for a quiet key. But when no key at all
has counts, because the log is old or nothing feeds the store, it takes every busy key for a quiet one.
"""

import math
from datetime import datetime

from clickgate.features.published import PublishedFeatures
from clickgate.features.views import View


def expired_rows(
    view: View, state: PublishedFeatures, times: list[datetime | None], now: datetime
) -> list[bool]:
    """Say for each of `times` whether the counts or recent clicks of every key have expired by then."""
    table = state.tables.get(view.name)
    if table is None or view.ttl is None:
        return [False]
    if table.last_stamp is None:
        return [bool(table.last_removal or table.trimmed_through)]
    window, present = view.ttl.total_seconds(), state.present(view, now)
    online_end = table.online_through.timestamp() + window if table.online_through else math.inf
    seconds = [(time or present).timestamp() for time in times]
    if max(seconds) < online_end < math.inf:
        return [False]
    # A row from after the counts that are not online yet gets those all the same.
    pending = table.next_stamp.timestamp() if table.next_stamp else math.inf
    last_end = table.last_stamp.timestamp() + window
    return [second >= (last_end if second >= pending else online_end) for second in seconds]

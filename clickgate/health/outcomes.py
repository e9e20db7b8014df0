"""What was shown and clicked since some time, for comparing versions on live traffic."""

from collections.abc import Generator, Sequence
from datetime import datetime, timedelta

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import Field
from clickgate.labels.served import outcomes, traffic
from clickgate.labels.served.traffic import UNIT, traffic_lock
from clickgate.storage.stores import Storage

_AT_ONCE = timedelta(days=1)
_SHOWN = (
    "SELECT _id, _time, _served, _version, _role, _route, _score, _label, _place FROM shown ORDER BY _place"
)


def shown_since(
    storage: Storage, config: Config, since: datetime, also: Sequence[Field] = ()
) -> Generator[pl.DataFrame, None, None]:
    """Yield frames of the shown impressions whose click wait has passed, labelled as training rows are.

    A row has its id, times, version, role, route, score and label, `_unit`, any user, and the fields `also`.
    Their windows need not have closed. `monitor` cannot run until the last frame has been taken.
    """
    fields = [Field(name, "categorical") for name in (UNIT, config.columns.user) if name]
    fields += [field for field in also if field not in fields]
    until = storage.now() - config.clicks.wait
    with traffic_lock(storage):
        while (start := traffic.first_served(storage, config, since)) and start < until:
            since = min(start + _AT_ONCE, until)
            served = traffic.read(storage, config, start, since)
            outcomes.label(served)
            for keys in served.database.frames(_SHOWN):
                yield served.with_features(keys, config.log_schema, fields).drop("_place")
            served.database.close()

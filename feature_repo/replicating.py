"""Keeps each view's replica equal to Feast's online store, by reading back what a publish changed."""

import logging
from collections.abc import Iterable
from contextlib import suppress

import polars as pl

from clickgate.config import Config
from clickgate.errors import ClickgateError
from clickgate.feature_repo import marks
from clickgate.feature_repo.online import OnlineReader
from clickgate.features.published import PublishedFeatures
from clickgate.features.tables import contents, online_rows
from clickgate.features.views import View
from clickgate.runtime.progress import progress_bar
from clickgate.storage.stores import Storage

MOST_BYTES = 1 << 30
"""A view whose entries take more than this gets no replica."""
_KEYS_AT_ONCE = 10_000

logger = logging.getLogger(__name__)


def replicas(
    storage: Storage,
    config: Config,
    views: Iterable[View],
    before: PublishedFeatures,
    after: PublishedFeatures,
) -> dict[str, str]:
    """The path of each replica for `after`, which the online store must hold by now.

    `before` names only the replicas that can be built on. A store that fails costs replicas and nothing else.
    """
    from redis.exceptions import RedisClusterException, RedisError

    found, reader = dict[str, str](), OnlineReader(storage, config)
    # On a simulated clock the next publish comes before a replica would pay.
    for view in views if config.serving.uses_replicas and not storage.has_simulated_clock else ():
        try:
            if after.tables[view.name].has_rows and (
                path := _replica(storage, config, reader, view, before, after)
            ):
                found[view.name] = path
        except (ClickgateError, RedisError, RedisClusterException) as error:
            logger.info(f"Requests will read {view.entity}'s features from the online store: {error}")
    return found


def _replica(
    storage: Storage,
    config: Config,
    reader: OnlineReader,
    view: View,
    before: PublishedFeatures,
    after: PublishedFeatures,
) -> str | None:
    from clickgate.features import replica

    files, table, most = storage.files, after.tables[view.name], config.serving.preload_entries
    parts, keys = [], None
    if path := before.replicas.get(view.name):
        with suppress(*contents.UNREADABLE):
            old = replica.Replica.open(files, path)
            keys = online_rows.changed_keys(files, view, before.tables[view.name], table)
            if keys.is_empty() and len(old.rows) - 1 <= most:
                return path
            parts = [replica.rows_without(old, keys)]
    if keys is None and (keys := online_rows.keys(files, view, table, most)) is None:
        return None
    with progress_bar(f"Reading back the features of {view.entity}", len(keys)) as advance:
        for some in pl.DataFrame([keys]).iter_slices(_KEYS_AT_ONCE):
            asked = some.to_series().to_list()
            parts.append(replica.rows_of(dict(zip(asked, reader.read(view, asked), strict=True))))
            if after.digest not in marks.read(storage, config):
                raise ClickgateError("it does not hold what was published.")
            rows, size = sum(map(len, parts)), sum(part.nbytes for part in parts)
            if rows > most or max(size, parts[-1].nbytes * len(keys) / len(asked)) > MOST_BYTES:
                return None
            advance(len(asked))
    return replica.save(files, view, parts) if sum(map(len, parts)) <= most else None

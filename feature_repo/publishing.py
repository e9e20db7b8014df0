"""Publishes what has changed in the partitions to Feast: its offline tables, registry and online store."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from clickgate.config import Config
from clickgate.config.schema import Schema
from clickgate.errors import ClickgateError, InputError
from clickgate.feature_repo import marks, offline, replicating
from clickgate.feature_repo.access import is_laid_out, lay_out_repository, online_store
from clickgate.feature_repo.importing import import_feast
from clickgate.features import stages
from clickgate.features.published import PUBLISHED_RECORD, PublishedFeatures, PublishedTable, published
from clickgate.features.tables import contents, online_rows, updating
from clickgate.features.tables.erasing import without_erased
from clickgate.features.views import View
from clickgate.ingestion.erasure.erasures import Erased
from clickgate.registry.versions import views_in_use
from clickgate.runtime.workers import HERE, Workers
from clickgate.storage import records
from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)


def publish(storage: Storage, config: Config, *also: Schema, workers: Workers = HERE) -> PublishedFeatures:
    """Bring the feature tables and the online store up to date. This is cheap when nothing is new.

    The ledger's record is written last, so the next run simply redoes a killed one.
    """
    with storage.ledger.lock("features"):
        wanted = views_in_use(storage.ledger, config, *also)
        try:
            return _publish(storage, config, wanted, workers, verify=False)
        except contents.UNREADABLE:
            return _publish(storage, config, wanted, workers, verify=True)


@contextmanager
def publish_and_hold(
    storage: Storage, config: Config, *also: Schema, verify: bool = True
) -> Iterator[PublishedFeatures]:
    """Publish, and let nobody replace a table's file until the block ends. `verify` checks every one."""
    with storage.ledger.lock("features"):
        yield _publish(storage, config, views_in_use(storage.ledger, config, *also), HERE, verify=verify)


def publish_without(storage: Storage, config: Config, erased: Erased) -> None:
    """Publish, and leave no trace of the erased values in a table or in the online store's files."""
    with storage.ledger.lock("features"):
        _publish(storage, config, views_in_use(storage.ledger, config), HERE, verify=False, erased=erased)


def _publish(
    storage: Storage,
    config: Config,
    wanted: Mapping[View, Schema],
    workers: Workers,
    *,
    verify: bool,
    erased: Erased | None = None,
) -> PublishedFeatures:
    """A table with a missing file or, with `verify`, a damaged one is computed again from the partitions."""
    files, before, now = storage.files, published(storage.ledger), storage.now()
    present = set(files.find(contents.FOLDER))
    whole = {n: t for n, t in before.tables.items() if contents.is_whole(files, t, present, verify=verify)}
    lost = before.tables.keys() - whole.keys()
    for name in sorted(lost):
        logger.info(
            f"A file of the feature table {name} is missing or damaged; computing it again from the logs"
        )
        files.forget_copy(f"{contents.FOLDER}/{name}")
    tables: dict[str, PublishedTable] = {}
    through = updating.horizon(storage.ledger)
    # Side tables come first, since counts may be kept by one of their columns.
    for view, schema in sorted(wanted.items(), key=lambda pair: pair[0].rolling is not None):
        look_up = partial(offline.join, files, PublishedFeatures(tables=tables), now)
        add_columns = partial(stages.complete, schema=schema, now=now, look_up=look_up, wanted=view.reads)
        table = whole.get(view.name, PublishedTable())
        table = updating.update(storage, config, schema, view, table, through, add_columns, workers)
        table = without_erased(files, view, table, erased) if erased else table
        tables[view.name] = online_rows.as_of(files, view, table, now)
    after = PublishedFeatures(tables=tables)

    needs_store = (before.has_rows or after.has_rows) and not _is_online(storage, config, before, after)
    if erased:  # The store may still hold views that no table stands for.
        needs_store = needs_store or after.has_rows or before.revision > 0
    with _explaining_redis():
        is_continued = not lost
        if needs_store:
            with marks.changing(storage, config, before):
                is_continued = _put_online(storage, config, list(wanted), before, after, comparable=not lost)
        earlier = before if is_continued else PublishedFeatures()
        replicas = replicating.replicas(storage, config, wanted, earlier, after)
        if (tables, replicas) == (before.tables, before.replicas):
            after = before
        else:
            after = PublishedFeatures(revision=before.revision + 1, tables=tables, replicas=replicas)
            with storage.ledger.transaction() as connection:
                records.put(connection, PUBLISHED_RECORD, after)
        if needs_store:
            marks.write(storage, config, after)
        if needs_store and erased:
            online_store(storage, config).purge()
    contents.remove_unnamed(files, after)
    return after


def _is_online(storage: Storage, config: Config, before: PublishedFeatures, after: PublishedFeatures) -> bool:
    """Whether the online store holds `after`. A Redis that is down counts as holding it.

    Its outage must not stop work that changes no feature.
    """
    from redis.exceptions import RedisClusterException, RedisError

    if before.digest != after.digest or not is_laid_out(storage, config):
        return False
    try:
        return marks.read(storage, config) == [after.digest]
    except (RedisError, RedisClusterException):
        return True


def _put_online(
    storage: Storage,
    config: Config,
    wanted: list[View],
    before: PublishedFeatures,
    after: PublishedFeatures,
    *,
    comparable: bool,
) -> bool:
    """Returns whether the store held `before`, so that only the changes were written."""
    mark = marks.read(storage, config)
    trusted = comparable and marks.can_go_on(mark, before, after)
    if trusted or not before.has_rows:
        logger.info("Publishing features to Feast")
    else:
        logger.info("The online store does not hold what was published to it; filling it again")
    lay_out_repository(storage, config)
    import_feast()
    from clickgate.feature_repo import online_writer

    if trusted:
        marks.write_unfinished(storage, config, before, after)
    online_writer.write(storage, config, wanted, before if trusted else None, after)
    marks.write(storage, config, *([before] if trusted else []), after)
    return trusted


@contextmanager
def _explaining_redis() -> Iterator[None]:
    from redis.exceptions import MovedError, RedisClusterException, RedisError

    try:
        yield
    except MovedError:
        raise InputError("stores.online is a Redis Cluster: add ?cluster=true to its address.") from None
    except (RedisError, RedisClusterException) as error:
        raise ClickgateError(
            f"stores.online did not take the features ({error}). The logs are stored: run `clickgate ingest` "
            "once Redis answers."
        ) from None

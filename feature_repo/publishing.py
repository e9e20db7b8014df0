"""Publishes what is new in the partitions to Feast: offline tables, the registry and the online store."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from datetime import UTC, datetime, timedelta

import polars as pl

from clickgate.config.schema import Schema
from clickgate.errors import ClickgateError
from clickgate.feature_repo import redis_store
from clickgate.feature_repo.access import is_laid_out, lay_out_repository, open_store, own_duckdb
from clickgate.features import tables
from clickgate.features.views import PUBLISHED_RECORD, STAMP, Published, Table, View, published
from clickgate.registry.versions import views_in_use
from clickgate.runtime.progress import say
from clickgate.storage.ledger import put_record
from clickgate.storage.workspace import Workspace

_BEGINNING = datetime(1900, 1, 1, tzinfo=UTC)
_KEPT_GENERATIONS = 3
"""A join that began before publishing is still reading an earlier table."""


def publish(workspace: Workspace, *also: Schema) -> Published:
    """Cheap when nothing is new. The ledger's record is written last, so a killed run is simply redone."""
    with workspace.ledger.lock("features"):
        before, now = published(workspace), workspace.now()
        online_store = hashlib.sha256((workspace.config.stores.online or "").encode()).hexdigest()[:16]
        refill = online_store != before.online_store or _has_lost(workspace, before)
        wanted = views_in_use(workspace, *also)
        current: dict[str, Table] = {}
        due: dict[str, tuple[datetime, datetime]] = {}
        for view, schema in wanted.items():
            earlier = before.tables.get(view.name, Table())
            recomputed = tables.recompute(workspace, schema, view, earlier)
            table = recomputed.table
            moved = _BEGINNING if refill else None
            start = min(filter(None, (recomputed.changed_from, earlier.next_stamp, moved)), default=None)
            # The span always reaches the present, so an older value never replaces a newer one.
            end = table.last_stamp if table.historical and schema.columns.time is None else now
            if table.path and start and end:
                table = table.model_copy(update={"next_stamp": _first_after(workspace, table.path, end)})
                if start <= end:
                    due[view.name] = (start, end)
            current[view.name] = table

        has_rows = any(table.path for table in current.values())
        if current == before.tables and not due and (not has_rows or is_laid_out(workspace)):
            return before
        after = Published(revision=before.revision + 1, tables=current, online_store=online_store)
        if has_rows:
            with _explaining_redis():
                _apply_and_materialise(workspace, wanted, after, due)
                redis_store.mark(workspace, after.revision)
        with workspace.ledger.transaction() as connection:
            put_record(connection, PUBLISHED_RECORD, after)
        _drop_old_generations(workspace, current)
        return after


def _has_lost(workspace: Workspace, state: Published) -> bool:
    """A Redis that is down is not known to have lost anything, and must not stop work that needs none."""
    if not workspace.config.stores.online or not any(table.path for table in state.tables.values()):
        return False
    from redis import RedisError

    try:
        return redis_store.has_lost(workspace, state.revision)
    except RedisError:
        return False


@contextmanager
def _explaining_redis() -> Iterator[None]:
    from redis import RedisError

    try:
        yield
    except RedisError as error:
        raise ClickgateError(
            f"stores.online did not take the features ({error}). The logs are stored: run `clickgate ingest` "
            "once Redis answers."
        ) from None


def _apply_and_materialise(
    workspace: Workspace,
    wanted: Iterable[View],
    state: Published,
    due: Mapping[str, tuple[datetime, datetime]],
) -> None:
    say("Publishing features to Feast")
    lay_out_repository(workspace)
    store = open_store(workspace)
    from clickgate.feature_repo.definitions import feast_objects

    store.apply(list(feast_objects(workspace, wanted, state)))
    for name, (start, end) in due.items():
        with own_duckdb(), redirect_stdout(io.StringIO()):
            store.materialize(start - timedelta(seconds=1), end, feature_views=[name])


def _first_after(workspace: Workspace, path: str, time: datetime) -> datetime | None:
    later = tables.read(workspace, path).filter(pl.col(STAMP) > time)
    first: datetime | None = later.select(pl.col(STAMP).min()).collect().item()
    return first


def _drop_old_generations(workspace: Workspace, names: Iterable[str]) -> None:
    for name in names:
        for path in workspace.files.find(f"features/{name}")[:-_KEPT_GENERATIONS]:
            workspace.files.remove(path)

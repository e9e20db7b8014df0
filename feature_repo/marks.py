"""Tells whether the online store holds what the ledger says was published to it.

A store that is new, emptied, restored or named anew would answer as if nothing were wrong. So it carries a
mark: the digest of what it holds and, while a change is being written, the digest of what it will hold.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from clickgate.feature_repo.access import online_store
from clickgate.feature_repo.redis_store import RedisStore
from clickgate.feature_repo.sqlite_store import SqliteStore
from clickgate.features.published import Published, published
from clickgate.storage import locks
from clickgate.storage.workspace import Workspace


def read(workspace: Workspace) -> list[str]:
    """Raises if the store does not answer."""
    return (online_store(workspace).read_mark() or "").split()


def write(workspace: Workspace, *states: Published) -> None:
    online_store(workspace).write_mark(" ".join(state.digest for state in states))


@contextmanager
def changing(workspace: Workspace, before: Published) -> Iterator[None]:
    """Around any change to the store. It keeps the change out of the keys of a workspace of the same name.

    A publisher that has lost its lock may have written over newer values, so it leaves the store unmarked.
    """
    if workspace.config.stores.online:
        RedisStore(workspace).claim(has_published=before.has_rows)
    try:
        yield
    finally:
        try:
            locks.require_held()
        except locks.LockError:
            write(workspace)
            raise


def is_stale(workspace: Workspace, store: RedisStore | SqliteStore, state: Published) -> bool:
    """Whether the store holds neither `state` nor what has been published since."""
    if not state.has_rows or state.digest in (store.read_mark() or ""):
        return False
    return published(workspace).digest not in (store.read_mark() or "")

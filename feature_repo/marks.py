"""Tells whether the online store holds what the ledger says was published to it.

A store that is new, emptied, restored or named anew would answer as if nothing were wrong. So it carries a
mark: the digest of what it holds. While a change is being written a second word names that change, and once
all of it is written, until the ledger has it too, the second word is the new digest.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

from clickgate.config import Config
from clickgate.feature_repo.access import online_store
from clickgate.feature_repo.redis_store import RedisStore
from clickgate.feature_repo.sqlite_store import SqliteStore
from clickgate.features.published import PublishedFeatures, published
from clickgate.storage import locks
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage


def read(storage: Storage, config: Config) -> list[str]:
    """Return the words of the store's mark. This raises if the store does not answer."""
    return (online_store(storage, config).read_mark() or "").split()


def write(storage: Storage, config: Config, *states: PublishedFeatures) -> None:
    online_store(storage, config).write_mark(" ".join(state.digest for state in states))


def write_unfinished(
    storage: Storage, config: Config, before: PublishedFeatures, after: PublishedFeatures
) -> None:
    online_store(storage, config).write_mark(f"{before.digest} {_unfinished(after)}")


def can_go_on(mark: list[str], before: PublishedFeatures, after: PublishedFeatures) -> bool:
    """Whether writing only the change from `before` to `after` will put a store with this mark right.

    That is so if it holds `before`, or a part of this very change. Of any other unfinished change, the keys
    that it touched are unknown.
    """
    is_begun = mark in ([before.digest, _unfinished(after)], [before.digest, after.digest])
    return is_begun or mark[-1:] == [before.digest]


def _unfinished(state: PublishedFeatures) -> str:
    """Name a change in progress. The name hides the digest, so a half-written store never matches it."""
    return f"unfinished-{hashlib.sha256(state.digest.encode()).hexdigest()[:16]}"


@contextmanager
def changing(storage: Storage, config: Config, before: PublishedFeatures) -> Iterator[None]:
    """Wrap a change of the online store. In Redis, it first claims keys that no other workspace uses.

    A publisher that has lost its lock may have written over newer values, so it leaves the store unmarked.
    """
    if config.stores.online:
        RedisStore(storage.ledger, config).claim(has_published=before.has_rows)
    try:
        yield
    finally:
        try:
            locks.require_held()
        except locks.LockError:
            write(storage, config)
            raise


def is_stale(ledger: Ledger, store: RedisStore | SqliteStore, state: PublishedFeatures) -> bool:
    """Whether the store holds neither `state` nor what has been published since."""
    if not state.has_rows or state.digest in (store.read_mark() or ""):
        return False
    return published(ledger).digest not in (store.read_mark() or "")

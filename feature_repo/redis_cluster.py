"""Keeps the mark (see `marks`) in a Redis Cluster, any of whose shards may be emptied or restored alone.

Each hash slot holds a copy, so that a shard has one whichever slots are moved to it. A read takes one copy
from each shard.
"""

import itertools
import time
from functools import cache, lru_cache
from typing import Any

_SHARDS_DIFFER = "shards-differ"


def write_mark(client: Any, key: str, mark: str) -> None:
    with client.pipeline() as pipeline:
        for tag in _tags().values():
            pipeline.set(tag + key, mark)
        pipeline.execute()


def read_mark(client: Any, key: str) -> str:
    """Return the digests that every shard has, followed by `_SHARDS_DIFFER` unless all shards agree."""
    with client.pipeline() as pipeline:
        for slot in _a_slot_of_each_shard(client, int(time.monotonic())):
            pipeline.get(_tags()[slot] + key)
        first, *others = ((mark or b"").decode().split() for mark in pipeline.execute())
    if all(other == first for other in others):
        return " ".join(first)
    return " ".join(
        [*(digest for digest in first if all(digest in other for other in others)), _SHARDS_DIFFER]
    )


@lru_cache(maxsize=1)
def _a_slot_of_each_shard(client: Any, _second: int) -> list[int]:
    """Ask the cluster at most once a second. The client's own list misses shards that it has not used."""
    return list({nodes["primary"]: first for (first, _), nodes in client.cluster_slots().items()}.values())


@cache
def _tags() -> dict[int, str]:
    """Return, for each hash slot, a prefix that puts a key into that slot."""
    from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

    tags, numbers = dict[int, str](), itertools.count()
    while len(tags) < REDIS_CLUSTER_HASH_SLOTS:
        number = next(numbers)
        tags.setdefault(key_slot(b"%d" % number), f"{{{number}}}")
    return tags

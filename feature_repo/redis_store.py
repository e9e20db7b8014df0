"""Adds what Feast's Redis store lacks: a claim on the project's name, the mark, and deleting entities.

Feast has no call that deletes one entity, so deletion follows its specified "Online Store Format". Its own
expiry would not do: that goes by the wall clock, and takes an entity's side table with its counts.
"""

import itertools
import logging
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from clickgate.config import Config
from clickgate.config.addresses import with_environment
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.feature_repo import redis_address, redis_cluster, redis_persistence
from clickgate.storage import records
from clickgate.storage.ledger import Ledger

if TYPE_CHECKING:
    from feast import FeatureView

logger = logging.getLogger(__name__)

_KEYS_AT_ONCE = 10_000
_LENGTH_BYTES = 4
"""Feast's key is the join key, the length of its value, the value, and the project."""


class _OwnProject(Frozen):
    """The Feast project of a workspace whose name another had taken in its Redis."""

    name: str


class RedisStore:
    def __init__(self, ledger: Ledger, config: Config) -> None:
        self._ledger, self._config, self._name = ledger, config, config.name
        self._record = f"feast_project/{self._name}"

    @cached_property
    def project(self) -> str:
        """The Feast project, with which every key ends."""
        own = self._ledger.record(self._record, _OwnProject)
        return own.name if own else self._name

    def claim(self, *, has_published: bool) -> None:
        """Take the workspace's name in this Redis or, if another workspace has it, a project of its own."""
        if self.project != self._name:
            return
        ledger, client, key = self._ledger, self._client, f"clickgate:{self._name}:owner"
        identifier = ledger.workspace_id()
        # A mark without an owner was written before owners were recorded, by a workspace that has published.
        if has_published or not client.exists(self._mark):
            client.set(key, identifier, nx=True)
        if client.get(key) != identifier.encode():
            self.project = f"{self._name}_{identifier[:8]}"
            with ledger.transaction(routine=True) as connection:
                records.put(connection, self._record, _OwnProject(name=self.project))
            logger.info(
                f"Another workspace has this name in Redis, so this one's Feast project is {self.project}"
            )

    def feast_settings(self) -> dict[str, Any]:
        return redis_address.feast_settings(self._address)

    def check(self) -> str:
        """Try the connection for `doctor`, and describe the outcome."""
        if self._is_cluster:
            redis_cluster.read_mark(self._client, f"clickgate:{self._name}:mark")
            return f"all {len(self._client.get_primaries())} shards answer"
        if self._client.info("cluster").get("cluster_enabled"):
            raise InputError("It is a node of a Redis Cluster: add ?cluster=true to its address.")
        self._client.get(f"clickgate:{self._name}:mark")
        return "answers"

    def identity(self) -> str:
        """Return the project, and so fix whose mark is read. The client reconnects by itself."""
        return self.project

    def read_mark(self) -> str | None:
        if self._is_cluster:
            return redis_cluster.read_mark(self._client, self._mark) or None
        mark = self._client.get(self._mark)
        return mark.decode() if mark else None

    def write_mark(self, mark: str) -> None:
        if self._is_cluster:
            redis_cluster.write_mark(self._client, self._mark, mark)
        else:
            self._client.set(self._mark, mark)

    def empty(self, views: Iterable["FeatureView"]) -> None:
        self.write_mark("")
        for view in views:
            self.drop(view)

    def purge(self) -> None:
        """Have what was deleted leave the server's files too, or those of every node of a cluster."""
        client = self._client
        for server in map(client.get_redis_connection, client.get_nodes()) if self._is_cluster else [client]:
            redis_persistence.rewrite_files(server)

    def drop(self, view: "FeatureView") -> None:
        """Delete the view. Feast's `delete_table` would also hit a project whose name ends in this one's."""
        from clickgate.feature_repo.definitions import serialized

        prefix, project = serialized(view, [""])[0][:-_LENGTH_BYTES], self.project.encode()
        found = self._client.scan_iter(prefix + b"*" + project, _KEYS_AT_ONCE)
        while keys := list(itertools.islice(found, _KEYS_AT_ONCE)):
            entities = (key.removesuffix(project) for key in keys)
            self.delete(view, [entity for entity in entities if _is_whole(entity.removeprefix(prefix))])

    def delete(self, view: "FeatureView", entities: Sequence[bytes]) -> None:
        """Delete the view's fields from each entity's hash. Redis drops a hash with its last field."""
        import mmh3

        names = (f"{view.name}:{field.name}".encode() for field in view.features)
        fields = [f"_ts:{view.name}", *map(mmh3.mmh3_32_digest, names)]
        with self._client.pipeline(transaction=False) as pipeline:
            for entity in entities:
                pipeline.execute_command("HDEL", entity + self.project.encode(), *fields)
            pipeline.execute()

    @property
    def _address(self) -> str:
        return with_environment(self._config.stores.online or "", "stores.online")

    @property
    def _client(self) -> Any:
        return redis_address.client_of(self._address)

    @property
    def _is_cluster(self) -> bool:
        from redis import RedisCluster

        return isinstance(self._client, RedisCluster)

    @property
    def _mark(self) -> str:
        return f"clickgate:{self.project}:mark"


def _is_whole(value: bytes) -> bool:
    """Whether the value is as long as its length says. Another project's key has more after it."""
    return int.from_bytes(value[:_LENGTH_BYTES], "little") == len(value) - _LENGTH_BYTES

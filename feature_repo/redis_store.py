"""Redis as the online store: its address, the mark that says what it holds, and deletions.

Feast's own expiry would not do. It goes by the wall clock, and takes an entity's side table with its counts.
"""

import inspect
import itertools
import json
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from clickgate.errors import InputError
from clickgate.storage.workspace import Workspace, with_environment

if TYPE_CHECKING:
    from feast import FeatureView

_CLUSTER = "cluster"
_SOCKET_SECONDS = 10
"""Without a limit, a server that has stopped answering would hold a reader for ever."""
_KEYS_AT_ONCE = 10_000
_LENGTH_BYTES = 4
"""Feast's key is the join key, the length of its value, the value, and the project."""


class RedisStore:
    def __init__(self, workspace: Workspace) -> None:
        self._project = workspace.config.name.encode()
        self._setting = workspace.config.stores.online or ""
        self._mark = f"clickgate:{workspace.config.name}:mark"

    def feast_settings(self) -> dict[str, Any]:
        options = _options(self._address)
        server, kind = f"{options.pop('host')}:{options.pop('port')}", {"redis_type": "redis_cluster"}
        settings = {"type": "redis", **(kind if options.pop(_CLUSTER, None) else {})}
        # Feast splits at commas and then reads each value as JSON.
        escaped = (f"{key}={json.dumps(value)}".replace(",", "\\u002c") for key, value in options.items())
        # A late partition corrects counts under the stamp that they already had, which Feast would skip.
        return settings | {"connection_string": ",".join([server, *escaped]), "skip_dedup": True}

    def check(self) -> str:
        """For `doctor`."""
        from redis import Redis

        client = _client(self._address)
        about: Any = client.info("cluster") if isinstance(client, Redis) else {}
        if about.get("cluster_enabled"):
            raise InputError(f"It is a node of a Redis Cluster: add ?{_CLUSTER}=true to its address.")
        self.read_mark()
        return "answers"

    def identity(self) -> None:
        """The client reconnects by itself."""

    def read_mark(self) -> str | None:
        mark: Any = _client(self._address).get(self._mark)
        return mark.decode() if mark else None

    def write_mark(self, mark: str) -> None:
        _client(self._address).set(self._mark, mark)

    def empty(self, views: Iterable["FeatureView"]) -> None:
        _client(self._address).delete(self._mark)
        for view in views:
            self.drop(view)

    def drop(self, view: "FeatureView") -> None:
        """Not Feast's `delete_table`, which also empties a project whose name ends in this one's."""
        from clickgate.feature_repo.definitions import serialized

        prefix = serialized(view, [""])[0][:-_LENGTH_BYTES]
        found = _client(self._address).scan_iter(prefix + b"*" + self._project, _KEYS_AT_ONCE)
        while keys := list(itertools.islice(found, _KEYS_AT_ONCE)):
            entities = (key.removesuffix(self._project) for key in keys)
            self.delete(view, [entity for entity in entities if _is_whole(entity.removeprefix(prefix))])

    def delete(self, view: "FeatureView", entities: Sequence[bytes]) -> None:
        """An entity's views share one hash, which goes with its last field."""
        from feast.infra.online_stores.helpers import _mmh3

        fields = [f"_ts:{view.name}", *(_mmh3(f"{view.name}:{field.name}") for field in view.features)]
        with _client(self._address).pipeline(transaction=False) as pipeline:
            for entity in entities:
                pipeline.execute_command("HDEL", entity + self._project, *fields)
            pipeline.execute()

    @property
    def _address(self) -> str:
        return with_environment(self._setting, "stores.online")


def _is_whole(value: bytes) -> bool:
    return int.from_bytes(value[:_LENGTH_BYTES], "little") == len(value) - _LENGTH_BYTES


@cache
def _client(address: str) -> Any:
    from redis import Redis, RedisCluster
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    # One retry replaces a connection that a restart has closed; more would only delay the news.
    options = _options(address)
    return (RedisCluster if options.pop(_CLUSTER, None) else Redis)(**options, retry=Retry(NoBackoff(), 1))


def _options(address: str) -> dict[str, Any]:
    """The address as arguments of `Redis`, for our client and for Feast's."""
    from redis import Redis
    from redis.connection import SSLConnection, parse_url

    options: dict[str, Any] = {
        "port": 6379,
        "socket_timeout": _SOCKET_SECONDS,
        "socket_connect_timeout": _SOCKET_SECONDS,
    }
    try:
        options |= parse_url(address)
        options["ssl"] = options.pop("connection_class", None) is SSLConnection
        # redis-py takes a missing host for this machine, and a database that is no number for the first.
        if "host" not in options or ("db" not in options and urlsplit(address).path.strip("/")):
            raise ValueError
        is_cluster = {"true": True, "false": False}[options.pop(_CLUSTER, "false")]
        inspect.signature(Redis).bind(**options)
        if is_cluster and options.pop("db", 0):  # A cluster has only the first database.
            raise ValueError
    except (ValueError, TypeError, KeyError):
        form = "redis://[user:password@]host[:port][/db][?option=value], or rediss:// for TLS"
        raise InputError(
            f"stores.online: write {form}. The options are those of redis-py, and cluster=true."
        ) from None
    return options | ({_CLUSTER: True} if is_cluster else {})

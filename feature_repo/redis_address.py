"""Reads `stores.online`, for our own Redis client and for Feast's."""

import inspect
import json
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from clickgate.errors import InputError

_CLUSTER = "cluster"
_SOCKET_SECONDS = 10
"""Without a limit, a server that has stopped answering would hold a reader for ever."""
_FOR_IPV6 = "clickgate.feature_repo.redis_ipv6.RedisIpv6OnlineStore"


def feast_settings(address: str) -> dict[str, Any]:
    options = _options(address)
    host, port = options.pop("host"), options.pop("port")
    kind = {"redis_type": "redis_cluster"} if options.pop(_CLUSTER, None) else {}
    # Feast splits at commas and then reads each value as JSON.
    escaped = (f"{key}={json.dumps(value)}".replace(",", "\\u002c") for key, value in options.items())
    return {
        "type": _FOR_IPV6 if ":" in host else "redis",
        **kind,
        "connection_string": ",".join([f"{host}:{port}", *escaped]),
        # A late partition corrects counts under the stamp that they already had, which Feast would skip.
        "skip_dedup": True,
    }


@cache
def client_of(address: str) -> Any:
    from redis import Redis, RedisCluster
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    # One retry replaces a connection that a restart has closed; more would only delay the news.
    options = _options(address)
    return (RedisCluster if options.pop(_CLUSTER, None) else Redis)(**options, retry=Retry(NoBackoff(), 1))


def _options(address: str) -> dict[str, Any]:
    """Parse the address into the arguments of `Redis`, for our client and for Feast's."""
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

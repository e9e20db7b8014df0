"""Redis as the online store: its address as Feast wants it, and whether it still holds what was published.

Redis may come back from a restart empty or with an older snapshot, and Feast would then report every entity
as unknown. So each refresh leaves its revision beside the features, where it is lost together with them.
"""

import inspect
import json
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from clickgate.errors import InputError
from clickgate.storage.workspace import Workspace, with_environment

if TYPE_CHECKING:
    from redis import Redis

_SOCKET_SECONDS = 10
"""Without a limit, a server that has stopped answering would hold a reader for ever."""


def feast_settings(workspace: Workspace) -> dict[str, Any]:
    options = _options(_address(workspace))
    server = f"{options.pop('host')}:{options.pop('port')}"
    # Feast splits at commas and then reads each value as JSON.
    escaped = (f"{key}={json.dumps(value)}".replace(",", "\\u002c") for key, value in options.items())
    # A late partition corrects counts under the stamp that they already had, which Feast would skip.
    return {"type": "redis", "connection_string": ",".join([server, *escaped]), "skip_dedup": True}


def mark(workspace: Workspace, revision: int) -> None:
    if workspace.config.stores.online:
        _client(_address(workspace)).set(_key(workspace), revision)


def has_lost(workspace: Workspace, revision: int) -> bool:
    """Whether features that were published up to `revision` are gone. Raises if Redis does not answer."""
    if not workspace.config.stores.online:
        return False
    marked: Any = _client(_address(workspace)).get(_key(workspace))
    return int(marked or 0) < revision


def _key(workspace: Workspace) -> str:
    return f"clickgate:{workspace.config.name}:revision"


def _address(workspace: Workspace) -> str:
    return with_environment(workspace.config.stores.online or "", "stores.online")


@cache
def _client(address: str) -> "Redis":
    from redis import Redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    # One retry replaces a connection that a restart has closed; more would only delay the news.
    return Redis(**_options(address), retry=Retry(NoBackoff(), 1))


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
        inspect.signature(Redis).bind(**options)
    except (ValueError, TypeError):
        form = "redis://[user:password@]host[:port][/db][?option=value], or rediss:// for TLS"
        raise InputError(f"stores.online: write {form}. The options are those of redis-py.") from None
    return options

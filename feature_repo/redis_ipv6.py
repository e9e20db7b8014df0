"""Feast's Redis store, for a host that is an IPv6 address. Feast imports this module by its name.

Feast has no setting for such a host, so this overrides one private method. The IPv6 case in
tests/stores/test_redis.py fails if that method changes.
"""

from typing import Any

from feast.infra.online_stores.redis import RedisOnlineStore, RedisOnlineStoreConfig


class RedisIpv6OnlineStoreConfig(RedisOnlineStoreConfig):
    type: str = f"{__name__}.RedisIpv6OnlineStore"  # type: ignore[assignment]


class RedisIpv6OnlineStore(RedisOnlineStore):
    @staticmethod
    def _parse_connection_string(connection_string: str) -> tuple[list[dict[str, str]], dict[str, Any]]:
        """Split the host from the port at the last colon. Feast splits at the first."""
        server, _, options = connection_string.partition(",")
        host, _, port = server.rpartition(":")
        return [{"host": host, "port": port}], RedisOnlineStore._parse_connection_string(options)[1]

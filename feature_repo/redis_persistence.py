"""Has a Redis server write its files anew, so that deleted keys leave its disk too."""

import time
from contextlib import suppress
from typing import Any

from clickgate.errors import ClickgateError

_POLL_SECONDS = 0.1
_UNDER_WAY = ("rdb_bgsave_in_progress", "aof_rewrite_in_progress", "aof_rewrite_scheduled")


def rewrite_files(server: Any) -> None:
    """Rewrite whichever files the server keeps. A managed server that forbids this is left alone."""
    from redis.exceptions import ResponseError

    with suppress(ResponseError):
        about = server.info("persistence")
        if about.get("aof_enabled"):
            _run(server, "BGREWRITEAOF", "aof_last_bgrewrite_status")
        if about.get("rdb_saves") or about.get("rdb_last_load_keys_loaded") or _saves_regularly(server):
            _run(server, "BGSAVE", "rdb_last_bgsave_status")


def _saves_regularly(server: Any) -> bool:
    return bool(server.config_get("save").get("save"))


def _run(server: Any, command: str, status: str) -> None:
    from redis.exceptions import ResponseError

    _wait_until_idle(server)  # A save that began earlier still holds the deleted keys.
    try:
        server.execute_command(command)
    except ResponseError:
        # One that the server has begun just now does as well.
        if not any(map(server.info("persistence").get, _UNDER_WAY)):
            return
    if _wait_until_idle(server).get(status) != "ok":
        raise ClickgateError(
            f"stores.online: Redis failed at {command}, so its files still hold what was deleted. See its "
            "log, and run this again."
        )


def _wait_until_idle(server: Any) -> dict[str, Any]:
    while any(map((about := server.info("persistence")).get, _UNDER_WAY)):
        time.sleep(_POLL_SECONDS)
    return dict(about)

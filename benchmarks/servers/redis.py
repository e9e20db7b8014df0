"""A Redis server that lasts as long as a block, and keeps nothing on disk."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis
from tenacity import Retrying, stop_after_delay, wait_fixed

from benchmarks.harness import check
from clickgate.runtime.children import child, free_port


@contextmanager
def running() -> Iterator[str]:
    """Its address."""
    check(shutil.which("redis-server"), "redis-server is not installed")
    port = free_port()
    with child(
        ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], stdout=subprocess.DEVNULL
    ):
        Retrying(stop=stop_after_delay(30), wait=wait_fixed(0.1))(Redis(port=port).ping)
        yield f"redis://127.0.0.1:{port}"

"""Brings a rank's log records and bars to the caller through the file store, and not through Ray's log."""

import time
from contextlib import AbstractContextManager
from typing import Any

import ray

from clickgate.runtime.progress import forwarding, receiving
from clickgate.storage.files import Files

_POLL_SECONDS, _BAR_SECONDS = 1.0, 5.0


def sending(files: Files, folder: str) -> AbstractContextManager[None]:
    """On a rank: write what is logged during the block to `folder`, a file for each record."""
    return forwarding(lambda line: files.write(f"{folder}/{time.time_ns()}.txt", line.encode()), _BAR_SECONDS)


def follow(task: Any, files: Files, folder: str) -> None:
    """Log what is sent to `folder` until the task ends, and raise its error."""
    is_running = True
    with receiving() as receive:
        while is_running:
            is_running = bool(ray.wait([task], timeout=_POLL_SECONDS)[1])
            for path in (path for path in files.find(folder) if path.endswith(".txt")):
                receive(files.read(path).decode())
                files.remove(path)
    ray.get(task)

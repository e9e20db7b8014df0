"""Brings a rank's progress to the user through the file store. Ray's own relay would bury it in Ray's log."""

import io
import logging
import time
from typing import Any

import ray

from clickgate.storage.files import Files

logger = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


class Sender(io.TextIOBase):
    """Stands in for standard error."""

    def __init__(self, files: Files, folder: str) -> None:
        self._files, self._folder, self._line = files, folder, ""

    def write(self, text: str) -> int:
        lines, _, self._line = (self._line + text).rpartition("\n")
        if lines:
            self._files.write(f"{self._folder}/{time.time_ns()}.txt", lines.encode())
        return len(text)


def follow(task: Any, files: Files, folder: str) -> None:
    """Say what is sent to `folder` until the task ends, and raise its error."""
    is_running = True
    while is_running:
        is_running = bool(ray.wait([task], timeout=_POLL_SECONDS)[1])
        for path in (path for path in files.find(folder) if path.endswith(".txt")):
            logger.info(files.read(path).decode())
            files.remove(path)
    ray.get(task)

"""Carries the dashboard's files through a shared file store, from whoever monitors to whoever shows the UI.

A copy is named for its place in the Evidently workspace, its time and its content, so it never changes.
"""

import hashlib
import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from clickgate.monitoring import dashboard
from clickgate.storage.stores import Storage

logger = logging.getLogger(__name__)

_FOLDER = "reports/dashboard"
_FOLLOW_SECONDS = 10


class Copy(NamedTuple):
    place: str
    """The file's path within the Evidently workspace."""
    time: int
    digest: str

    @property
    def path(self) -> str:
        return f"{_FOLDER}/{self.place}/{self.time}-{self.digest}"


def send(storage: Storage, place: str) -> None:
    """Copy a file of the Evidently workspace to the shared store, in place of any earlier copy."""
    if storage.has_shared_files:
        file = dashboard.folder(storage) / place
        copy = Copy(place, int(file.stat().st_mtime), _digest(file))
        storage.files.upload(file, copy.path)
        remove(storage, lambda other: other != copy, place)


def remove(storage: Storage, is_unwanted: Callable[[Copy], bool], place: str) -> None:
    """Remove the unwanted copies among those at or under `place`."""
    for copy in filter(is_unwanted, stored(storage, place)):
        storage.files.remove(copy.path)


def stored(storage: Storage, place: str = "") -> list[Copy]:
    paths = storage.files.find(f"{_FOLDER}/{place}") if storage.has_shared_files else []
    parts = (path.removeprefix(f"{_FOLDER}/").rpartition("/") for path in paths if "/." not in path)
    return [Copy(at, int(name.partition("-")[0]), name.partition("-")[2]) for at, _, name in parts]


class Receiver:
    """Keeps this machine's Evidently workspace level with the copies."""

    def __init__(self, storage: Storage) -> None:
        self._storage, self._held = storage, dict[str, Copy]()

    def follow(self) -> None:
        """Fetch new copies every few seconds, for as long as the process lives."""
        while True:
            time.sleep(_FOLLOW_SECONDS)
            try:
                self.fetch_new()
            except Exception as error:  # The UI still shows what it has.
                logger.warning(f"New reports could not be fetched from the file store: {error}")

    def fetch_new(self) -> None:
        folder, arriving = dashboard.folder(self._storage), self._storage.state("evidently-arriving")
        wanted = {copy.place: copy for copy in sorted(stored(self._storage))}
        for place in self._held.keys() - wanted.keys():
            (folder / place).unlink(missing_ok=True)
            del self._held[place]
        for place, copy in wanted.items():
            file = folder / place
            if self._held.get(place) != copy and not (file.exists() and _digest(file) == copy.digest):
                self._storage.files.download(copy.path, scratch := arriving / copy.digest)
                os.utime(scratch, (copy.time, copy.time))
                file.parent.mkdir(parents=True, exist_ok=True)
                scratch.replace(file)
            self._held[place] = copy


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16]

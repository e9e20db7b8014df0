"""Packs a function for a worker, which opens the stores anew in an empty folder of its own."""

import io
import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ray import cloudpickle

from clickgate.config.operations import Stores
from clickgate.errors import InputError
from clickgate.storage.files import Files
from clickgate.storage.stores import Storage
from clickgate.training.identity import code_version


@dataclass(frozen=True)
class Parcel:
    """It holds settings as they are written, so each node reads `${NAME}` from its own environment."""

    code_version: str
    addresses: Stores
    has_simulated_clock: bool
    now: datetime
    work: bytes

    @classmethod
    def of(cls, storage: Storage, work: Callable[..., Any]) -> "Parcel":
        _Packer(content := io.BytesIO()).dump(work)
        return cls(
            code_version(), storage.addresses, storage.has_simulated_clock, storage.now(), content.getvalue()
        )

    def run(self, *arguments: Any) -> Any:
        if self.code_version != code_version():
            raise InputError(
                f"compute.ray: this is clickgate {self.code_version}, but a worker has {code_version()}. "
                "Install the same code on every node."
            )
        with self._opened() as storage:
            return _Unpacker(self.work, storage).load()(*arguments)

    @contextmanager
    def _opened(self) -> Iterator[Storage]:
        with tempfile.TemporaryDirectory(prefix="clickgate-worker-") as folder:
            storage = Storage(Path(folder), self.addresses, self.has_simulated_clock)
            if self.has_simulated_clock:
                storage.set_clock(self.now)
            try:
                yield storage
            finally:
                if "ledger" in vars(storage):
                    storage.ledger.close()


class _Packer(cloudpickle.CloudPickler):
    def persistent_id(self, value: object) -> str | None:
        if isinstance(value, Storage):
            return "storage"
        return "files" if isinstance(value, Files) else None


class _Unpacker(pickle.Unpickler):
    def __init__(self, content: bytes, storage: Storage) -> None:
        super().__init__(io.BytesIO(content))
        self._storage = storage

    def persistent_load(self, name: Any) -> Storage | Files:
        return self._storage.files if name == "files" else self._storage

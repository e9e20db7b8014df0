"""Packs a function for a worker, which opens the workspace anew in an empty folder of its own."""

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

from clickgate.config import Config
from clickgate.errors import InputError
from clickgate.pipeline.identity import code_version
from clickgate.storage.files import Files
from clickgate.storage.workspace import Workspace


@dataclass(frozen=True)
class Parcel:
    """It holds settings as they are written, so each node reads `${NAME}` from its own environment."""

    code_version: str
    config: Config
    now: datetime
    work: bytes

    @classmethod
    def of(cls, workspace: Workspace, work: Callable[..., Any]) -> "Parcel":
        _Packer(content := io.BytesIO()).dump(work)
        return cls(code_version(), workspace.config, workspace.now(), content.getvalue())

    def run(self, *arguments: Any) -> Any:
        if self.code_version != code_version():
            raise InputError(
                f"compute.ray: this is clickgate {self.code_version}, but a worker has {code_version()}. "
                "Install the same code on every node."
            )
        with self._opened() as workspace:
            return _Unpacker(self.work, workspace).load()(*arguments)

    @contextmanager
    def _opened(self) -> Iterator[Workspace]:
        with tempfile.TemporaryDirectory(prefix="clickgate-worker-") as folder:
            workspace = Workspace(Path(folder), self.config)
            if self.config.clock == "simulated":
                workspace.set_clock(self.now)
            try:
                yield workspace
            finally:
                if "ledger" in vars(workspace):
                    workspace.ledger.close()


class _Packer(cloudpickle.CloudPickler):
    def persistent_id(self, value: object) -> tuple[Config] | str | None:
        if isinstance(value, Workspace):
            return (value.config,)
        return "files" if isinstance(value, Files) else None


class _Unpacker(pickle.Unpickler):
    def __init__(self, content: bytes, workspace: Workspace) -> None:
        super().__init__(io.BytesIO(content))
        self._workspace = workspace

    def persistent_load(self, name: Any) -> Workspace | Files:
        return self._workspace.files if name == "files" else self._workspace.with_config(name[0])

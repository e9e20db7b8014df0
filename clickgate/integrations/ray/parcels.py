"""Packs a function for a worker, which runs it only if it has the same code as the sender."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ray import cloudpickle

from clickgate.errors import InputError
from clickgate.storage.files import worker_task
from clickgate.training.identity import code_version


@dataclass(frozen=True)
class Parcel:
    """The function stays packed until the worker has compared the code and can clean up after it."""

    code_version: str
    work: bytes

    @classmethod
    def of(cls, work: Callable[..., Any]) -> "Parcel":
        return cls(code_version(), cloudpickle.dumps(work))

    def run(self, *arguments: Any) -> Any:
        if self.code_version != code_version():
            raise InputError(
                f"compute.ray: this is clickgate {self.code_version}, but a worker has {code_version()}. "
                "Install the same code on every node."
            )
        with worker_task():
            return cloudpickle.loads(self.work)(*arguments)

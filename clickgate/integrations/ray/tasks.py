"""A step's pieces as Ray tasks. Ray places them, and runs one again if its node is lost."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ray

from clickgate.config.operations import Compute
from clickgate.integrations.ray.connection import as_raised_here, connect, resources_by_node
from clickgate.integrations.ray.parcels import Parcel
from clickgate.runtime.importing import claim_process
from clickgate.runtime.threads import thread_limits
from clickgate.runtime.workers import Answer, Item, Workers
from clickgate.storage import scratch
from clickgate.storage.stores import Storage

_PIECES_A_CPU = 2
"""An autoscaler adds nodes only for tasks that wait, so there are always more pieces than CPUs."""


def threads_for(cpus: int) -> dict[str, dict[str, str]]:
    """A runtime environment in which a worker keeps to the CPUs that Ray gave it."""
    return {"env_vars": thread_limits(cpus)}


class RayWorkers(Workers):
    are_remote = True

    def __init__(self, storage: Storage, compute: Compute) -> None:
        self._storage, self._compute = storage, compute

    @property
    def count(self) -> int:
        """It follows the cluster as that grows."""
        connect(self._compute)
        return _PIECES_A_CPU * max(sum(resources_by_node("CPU")), 1)

    def map(self, work: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
        """It takes only a few items ahead of its caller, so that answers do not pile up."""
        connect(self._compute)
        task = ray.remote(num_cpus=1, runtime_env=threads_for(1))(_run)
        under_way: deque[Any] = deque()
        with as_raised_here():
            parcel = ray.put(Parcel.of(self._storage, work))
            try:
                for item in items:
                    under_way.append(task.remote(parcel, item))
                    if len(under_way) > self.count:
                        yield ray.get(under_way.popleft())
                while under_way:
                    yield ray.get(under_way.popleft())
            finally:
                for unwanted in under_way:
                    ray.cancel(unwanted)

    @contextmanager
    def lend(self, folder: Path) -> Iterator[Callable[[], Path]]:
        with scratch.folder(self._storage) as path:
            scratch.upload(self._storage.files, folder, path)
            yield partial(scratch.fetch, self._storage.files, path)


def _run(parcel: Parcel, item: object) -> Any:
    claim_process()  # Ray gives a worker only to tasks with its runtime environment
    return parcel.run(item)

"""Runs a step's pieces of work as Ray tasks. Ray places them, and runs one again if its node is lost."""

import math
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
from clickgate.runtime.progress import forwarding, receiving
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
        """Enough pieces for the cluster as it is now, so the number grows with it."""
        connect(self._compute)
        return _PIECES_A_CPU * max(sum(resources_by_node("CPU")), 1)

    def map(self, work: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
        """The answers in order. It takes only a few items ahead of its caller, so they do not pile up."""
        connect(self._compute)
        task = ray.remote(num_cpus=1, runtime_env=threads_for(1))(_run)
        under_way: deque[Any] = deque()
        with as_raised_here():
            parcel = ray.put(Parcel.of(work))
            try:
                for item in items:
                    under_way.append(task.remote(parcel, item))
                    if len(under_way) > self.count:
                        yield _answer_of(under_way.popleft())
                while under_way:
                    yield _answer_of(under_way.popleft())
            finally:
                for unwanted in under_way:
                    ray.cancel(unwanted)

    @contextmanager
    def lend(self, folder: Path) -> Iterator[Callable[[], Path]]:
        with scratch.folder(self._storage) as path:
            scratch.upload(self._storage.files, folder, path)
            yield partial(scratch.fetch, self._storage.files, path)


def _run(parcel: Parcel, item: object) -> tuple[Any, list[str]]:
    """On a worker: the answer, and what was logged on the way to it."""
    claim_process()  # Ray gives a worker only to tasks with its runtime environment
    lines: list[str] = []
    with forwarding(lines.append, bar_seconds=math.inf):
        return parcel.run(item), lines


def _answer_of(task: Any) -> Any:
    answer, lines = ray.get(task)
    with receiving() as receive:
        for line in lines:
            receive(line)
    return answer

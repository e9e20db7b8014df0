"""Spreads a stream of work over threads, for work that gives up the interpreter: kernels and Polars."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

CPUS_VARIABLE = "CLICKGATE_CPUS"
"""The environment variable that tells a process how many CPUs it may use, where it has a limit."""
_MOST_UNDER_WAY = 4
"""An item may be a large frame, so their number does not grow with the machine."""


def available_cpus() -> int:
    if limit := os.environ.get(CPUS_VARIABLE):
        return int(limit)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_limits(cores: int | None) -> dict[str, str]:
    """The environment that keeps a process to so many threads."""
    names = (CPUS_VARIABLE, "OMP_NUM_THREADS", "POLARS_MAX_THREADS")
    return dict.fromkeys(names, str(cores)) if cores else {}


def in_parallel(
    work: Callable[[Item], Answer], items: Iterable[Item], threads: int | None = None
) -> Iterator[Answer]:
    """Like `map`, on several threads. It reads only a few items ahead, so memory stays bounded."""
    threads = threads or min(available_cpus(), _MOST_UNDER_WAY)
    under_way: deque[Future[Answer]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            under_way.append(pool.submit(work, item))
            if len(under_way) > threads:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()


def one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Yield `items`, making each next one on another thread meanwhile. No item may be None."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item

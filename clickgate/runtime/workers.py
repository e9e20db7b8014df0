"""Where a step's independent pieces of work run: in this process, or on `integrations.ray`'s cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Workers:
    """Runs the pieces in this process, one after another. `RayWorkers` runs them on a cluster."""

    are_remote = False

    @property
    def count(self) -> int:
        """How many pieces to give `map` at once. It may change, so ask again for each round."""
        return 1

    def map(self, work: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
        """Apply `work` to each item, in order. On a cluster it sees only the stores, and may run twice."""
        return map(work, items)

    @contextmanager
    def lend(self, folder: Path) -> Iterator[Callable[[], Path]]:
        """Yield a function by which `work` finds the files of `folder`, wherever it runs."""
        yield lambda: folder


HERE = Workers()

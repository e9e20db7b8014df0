"""Where a step's independent pieces of work run: in this process, or on `integrations.ray`'s cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Workers:
    """This process, which takes one piece after another."""

    are_remote = False

    @property
    def count(self) -> int:
        """How many pieces to give `map` at once. It may change, so ask again for each round."""
        return 1

    def map(self, work: Callable[[Item], Answer], items: Iterable[Item]) -> Iterator[Answer]:
        """The answers in order. On a cluster `work` sees only the stores, and may be run more than once."""
        return map(work, items)

    @contextmanager
    def lend(self, folder: Path) -> Iterator[Callable[[], Path]]:
        """Yield a function by which `work` finds the files of `folder`, wherever it runs."""
        yield lambda: folder


HERE = Workers()

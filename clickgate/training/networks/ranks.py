"""The processes that train one model together. With one process, these operations do nothing."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TypeVar

import polars as pl
import torch
import torch.distributed as dist
from torch import Tensor, nn

from clickgate.errors import ClickgateError
from clickgate.runtime import progress

logger = logging.getLogger(__name__)

Value = TypeVar("Value")


@dataclass(frozen=True)
class Ranks:
    """Each rank learns from its own rows. All apply the same summed step, so their weights stay equal."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "Ranks":
        return cls(dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else cls()

    @property
    def is_first(self) -> bool:
        """Only the first rank writes files and logs progress."""
        return self.rank == 0

    def log(self, message: str) -> None:
        if self.is_first:
            logger.info(message)

    def progress_bar(self, title: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        return progress.progress_bar(title, total) if self.is_first else nullcontext(lambda _: None)

    def share(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """This rank's rows. All ranks get equally many, to keep in step, so a remainder is left out."""
        for frame in frames:
            whole = frame.head(frame.height - frame.height % self.size)
            yield frame if self.size == 1 else whole.gather_every(self.size, self.rank)

    def sum_in_place(self, tensors: Sequence[Tensor]) -> None:
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            dist.all_reduce(flat)
            for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(total.view_as(tensor))

    def concatenate(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Each tensor with the rows of all ranks, in one exchange. Their elements must have four bytes."""
        if self.size == 1:
            return tensors
        # Rows come last, as they do in a table's gradient, so that none has to be transposed.
        own = [tensor.movedim(0, -1).reshape(-1, len(tensor)).view(torch.int32) for tensor in tensors]
        parts = own[0].new_empty(self.size, sum(map(len, own)), len(tensors[0]))
        dist.all_gather([*parts], torch.cat(own))
        joined = torch.cat([*parts], 1).split([*map(len, own)])
        return [
            part.view(tensor.dtype).view(*tensor.shape[1:], -1).movedim(-1, 0)
            for part, tensor in zip(joined, tensors, strict=True)
        ]

    def broadcast(self, value: Value) -> Value:
        """The first rank's `value`."""
        if self.size == 1:
            return value
        box = [value]
        dist.broadcast_object_list(box)
        return box[0]

    def check_weights_equal(self, network: nn.Module) -> None:
        if self.size == 1:
            return
        digest = hashlib.sha256()
        for weight in network.parameters():
            digest.update(weight.detach().cpu().numpy().tobytes())
        if self.broadcast(digest.hexdigest()) != digest.hexdigest():
            raise ClickgateError(f"Rank {self.rank}'s weights differ from rank 0's. Set training.ranks to 1.")

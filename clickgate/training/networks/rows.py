"""Encoded rows, kept on disk and read back a chunk at a time, so that memory does not grow with the data."""

import itertools
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from clickgate.config.schema import WEIGHT
from clickgate.features.encoding.encoder import Encoder
from clickgate.objectives import Objectives
from clickgate.objectives.maturity import label_so_far, maturity
from clickgate.runtime.threads import in_parallel

CHUNK_ROWS = 262_144
"""Chunks follow each other in time, so that the newest rows are learned last. Each is shuffled within."""
_ENCODED_ROWS = 16_384
RUN = 8
"""So many of a visit's rows stay together in a batch. More would make its gradient noisier."""


@dataclass(frozen=True)
class Batch:
    ids: Tensor
    values: Tensor
    targets: Tensor
    weights: Tensor
    maturity: Tensor | None = None
    visits: Tensor | None = None

    def to(self, device: torch.device) -> "Batch":
        return Batch(**{name: tensor.to(device) for name, tensor in vars(self).items() if tensor is not None})


@dataclass(frozen=True)
class EncodedRows:
    """Labels and weights, a few bytes a row, stay in memory; ids and values do not."""

    file: IO[bytes]
    slots: int
    targets: NDArray[np.float32]
    """[rows], or [rows, objectives] for several objectives."""
    weights: NDArray[np.float32]
    """Scaled to a mean of 1, so that a penalty means the same whatever their unit."""

    maturity: NDArray[np.float32] | None = None
    """For several objectives, the share of each target that is known (see `objectives/maturity.py`)."""
    parents: tuple[int | None, ...] = ()
    """For each of several objectives, the place of the one that it can only follow."""
    visits: NDArray[np.int64] | None = None
    """With each row's visit, training also learns the order within it. See `ordering.py`."""

    def __len__(self) -> int:
        return len(self.targets)

    def by_objective(self) -> list["EncodedRows"]:
        """The rows as each objective is measured on them. It is `maturity.as_measured` for arrays."""
        if self.maturity is None:
            return [self]
        found = []
        for targets, known, parent in zip(self.targets.T, self.maturity.T, self.parents, strict=True):
            weights = self.weights * known * (1 if parent is None else self.targets[:, parent])
            labels = np.divide(targets, known, out=np.zeros_like(targets), where=known > 0)
            found.append(EncodedRows(self.file, self.slots, labels, weights))
        return found

    def steps_per_epoch(self, batch_size: int) -> int:
        return sum(math.ceil(len(chunk) / batch_size) for chunk in self._chunks())

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        for start in range(0, len(self), batch_size):
            rows = range(start, min(start + batch_size, len(self)))
            yield self._batch(self._read(rows), rows, np.arange(len(rows)))

    def shuffled(self, batch_size: int, seed: int, first_step: int = 0) -> Iterator[Batch]:
        """Epoch after epoch without end. The batch at a step depends on nothing but the seed."""
        skip = first_step
        for turn, chunk in enumerate(itertools.cycle(self._chunks())):
            steps = math.ceil(len(chunk) / batch_size)
            if skip < steps:
                records = self._read(chunk)
                random = np.random.default_rng([seed % 2**32, turn])
                order = random.permutation(len(chunk))
                if self.visits is not None:
                    order = in_runs(order, self.visits[chunk.start : chunk.stop], random)
                for picked in np.array_split(order, steps)[skip:]:
                    yield self._batch(records, chunk, picked)
            skip = max(skip - steps, 0)

    def _chunks(self) -> list[range]:
        count = math.ceil(len(self) / CHUNK_ROWS)
        return [range(len(self) * i // count, len(self) * (i + 1) // count) for i in range(count)]

    def _read(self, rows: range) -> NDArray[np.int32]:
        """[rows, 2, slots]: the ids, and the bits of the values."""
        self.file.seek(rows.start * self.slots * 8)
        return np.frombuffer(self.file.read(len(rows) * self.slots * 8), np.int32).reshape(-1, 2, self.slots)

    def _batch(self, records: NDArray[np.int32], rows: range, picked: NDArray[np.int64]) -> Batch:
        both = records.take(picked, axis=0)
        ids, values = both[:, 0].copy(), both[:, 1].view(np.float32).copy()
        arrays = ids, values, self.targets[rows.start + picked], self.weights[rows.start + picked]
        more = (
            None if own is None else torch.from_numpy(own[rows.start + picked])
            for own in (self.maturity, self.visits)
        )
        return Batch(*map(torch.from_numpy, arrays), *more)


def in_runs(
    order: NDArray[np.int64], visits: NDArray[np.int64], random: np.random.Generator
) -> NDArray[np.int64]:
    """The rows of a random `order`, rearranged so that short runs of them share their visit."""
    by_visit = order[np.argsort(visits[order], kind="stable")]
    turns = random.permutation(len(order) // RUN + 1).repeat(RUN)[: len(order)]
    return by_visit[np.argsort(turns, kind="stable")]


@contextmanager
def encoding_to_disk(
    encoder: Encoder, objectives: Objectives, folder: Path
) -> Iterator[Callable[[Iterable[pl.DataFrame]], EncodedRows]]:
    """Yield a function that encodes frames, with the labels of `objectives` as their targets.

    It writes to a nameless file in `folder`, so a killed run leaves nothing behind.
    """
    with ExitStack() as files:
        yield lambda frames: _encode(
            frames, encoder, objectives, files.enter_context(tempfile.TemporaryFile(dir=folder))
        )


def _encode(
    frames: Iterable[pl.DataFrame], encoder: Encoder, objectives: Objectives, file: IO[bytes]
) -> EncodedRows:
    labels, known, weights = [], [], []
    pieces = (piece for frame in frames for piece in [*frame.iter_slices(_ENCODED_ROWS)] or [frame])
    for frame, records in in_parallel(lambda piece: (piece, _records(encoder, piece)), pieces):
        file.write(records.data)
        labels.append(frame.select(label_so_far(one).alias(one.name) for one in objectives).to_numpy())
        if objectives.further:
            known.append(frame.select(maturity(one).alias(one.name) for one in objectives).to_numpy())
        weights.append(frame[WEIGHT].to_numpy())
    weight = np.concatenate(weights, dtype=np.float32)
    weight /= weight.mean(dtype=np.float64) or 1
    targets = np.concatenate(labels, dtype=np.float32).reshape(-1, *objectives.axis)
    rows = EncodedRows(file, len(encoder.slot_fields), targets, weight)
    return (
        replace(rows, maturity=np.concatenate(known, dtype=np.float32), parents=objectives.parents)
        if known
        else rows
    )


def _records(encoder: Encoder, frame: pl.DataFrame) -> NDArray[np.int32]:
    ids, values = encoder.encode(frame)
    return np.stack([ids, values.view(np.int32)], axis=1).reshape(-1)

"""Chooses each field's vocabulary or buckets, in one pass over the training rows and in bounded memory."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.encoding import MOST_VALUES, Encoding
from clickgate.config.schema import Field
from clickgate.errors import InputError
from clickgate.features.encoding import encoder_kernel as native
from clickgate.ingestion.values.cells import column
from clickgate.runtime.native.hashing import hash_strings
from clickgate.runtime.threads import in_parallel

_BATCH_ROWS = 250_000
_SAMPLED_NUMBERS = 200_000
_ALWAYS_READ, _STRAY_LISTS = 64, 0.001
"""Every row pays for its field's slots. So past 64 values, the longest thousandth of cells adds none."""
_STRAY_VECTORS = 0.01
"""This share of a field's vectors may have another length than the rest. They count as unknown."""


class FieldVocabulary(NamedTuple):
    """Says how one field is encoded: its kind, its number of slots in a row, and its table."""

    kind: int
    slots: int
    table: NDArray[np.uint64] | NDArray[np.float64]
    """One sorted hash, upper edge or scale for each of the field's own ids."""
    listed: int = -1
    """For a history, the place of the field whose values it lists."""


class _Lengths:
    """Chooses the slots of a field of lists. That is all that a history needs."""

    def __init__(self, settings: Encoding, listed: int = -1) -> None:
        self._settings, self._listed = settings, listed
        self._cells = np.zeros((settings.max_values or MOST_VALUES) + 1, np.int64)
        """How many cells have each length."""

    def add(self, cells: pl.Series) -> pl.Series:
        """Returns the cells as far as a model may read them."""
        cells = cells.drop_nulls().list.drop_nulls().list.tail(len(self._cells) - 1)
        self._cells += np.bincount(cells.list.len().to_numpy(), minlength=len(self._cells))
        return cells

    def slots(self) -> int:
        longest = int(np.flatnonzero(self._cells).max(initial=1))
        usual = int(np.searchsorted(self._cells.cumsum(), (1 - _STRAY_LISTS) * self._cells.sum()))
        return max(min(longest, self._settings.max_values or max(usual, _ALWAYS_READ)), 1)

    def features(self, rows: int) -> FieldVocabulary:
        return FieldVocabulary(native.HISTORY, self.slots(), np.empty(0, np.uint64), self._listed)


class _Categories:
    """Counts are exact until a field has twice `max_categories` values; then the rarest are forgotten."""

    def __init__(self, settings: Encoding, kind: int) -> None:
        self._settings, self._kind = settings, kind
        self._keys, self._counts = np.empty(0, np.uint64), np.empty(0, np.int64)
        self._lengths = _Lengths(settings)

    def add(self, cells: pl.Series) -> None:
        if self._kind == native.LAST_CATEGORIES:
            cells = self._lengths.add(cells).explode(empty_as_null=False)
        hashes = hash_strings(cells)
        hashes.sort()
        room = len(self._keys) + len(hashes)
        keys, counts = np.empty(room, np.uint64), np.empty(room, np.int64)
        size = native.merge_counts(self._keys, self._counts, hashes, keys, counts)
        self._keys, self._counts = keys[:size].copy(), counts[:size].copy()
        if size > 2 * self._settings.max_categories:
            self._keep_most_frequent()

    def _keep_most_frequent(self) -> None:
        kept = np.sort(np.argsort(-self._counts, kind="stable")[: self._settings.max_categories])
        self._keys, self._counts = self._keys[kept], self._counts[kept]

    def features(self, rows: int) -> FieldVocabulary:
        if len(self._keys) > self._settings.max_categories:
            self._keep_most_frequent()
        kept = self._counts >= self._settings.min_count_for(rows)
        return FieldVocabulary(self._kind, self._lengths.slots(), self._keys[kept])


class _Numbers:
    """Quantiles come from a uniform sample, which is halved whenever it outgrows its bound."""

    def __init__(self, settings: Encoding) -> None:
        self._settings = settings
        self._random = np.random.default_rng(0)
        self._sample, self._rate = np.empty(0), 1.0

    def add(self, cells: pl.Series) -> None:
        numbers = cells.drop_nulls().to_numpy()
        numbers = numbers[np.isfinite(numbers)]
        if self._rate < 1:
            numbers = numbers[self._random.random(len(numbers)) < self._rate]
        self._sample = np.concatenate([self._sample, numbers])
        while len(self._sample) > _SAMPLED_NUMBERS:
            self._sample = self._sample[self._random.random(len(self._sample)) < 0.5]
            self._rate /= 2

    def features(self, rows: int) -> FieldVocabulary:
        bucketed = self._settings.numbers == "buckets"
        edges = quantile_edges(np.sort(self._sample), self._settings.buckets_for(rows) if bucketed else 1)
        return FieldVocabulary(native.BUCKETED if bucketed else native.LOG_SQUARED, 1, edges)


class _Vectors:
    """Each number is scaled by its own size in training, so that a typical vector has length 1."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._rows: Counter[int] = Counter()
        self._squares: dict[int, NDArray[np.float64]] = {}

    def add(self, cells: pl.Series) -> None:
        lengths = cells.list.len()
        for length in filter(None, lengths.unique().sort()):
            numbers = cells.filter(lengths == length).list.to_array(length).to_numpy()
            self._rows[length] += len(numbers)
            squares = np.einsum("ij,ij->j", numbers, numbers, dtype=np.float64)
            self._squares[length] = self._squares.get(length, 0) + squares

    def features(self, rows: int) -> FieldVocabulary:
        if not self._rows:
            return FieldVocabulary(native.VECTOR, 1, np.zeros(1))
        length, count = self._rows.most_common(1)[0]
        if count < (1 - _STRAY_VECTORS) * self._rows.total():
            found = " and ".join(f"{n:,} of length {size}" for size, n in self._rows.most_common(2))
            raise InputError(
                f"The vectors in {self._name!r} must have one length, but there are {found}. "
                "Train --since the change, or give the new embedding a column of its own."
            )
        sizes = np.sqrt(self._squares[length] / count * length)
        return FieldVocabulary(
            native.VECTOR, length, np.divide(1, sizes, out=np.zeros(length), where=sizes > 0)
        )


def quantile_edges(rising: NDArray[np.float64], buckets: int) -> NDArray[np.float64]:
    """Return the upper edges of equally full buckets, the last infinite. No value spans two buckets."""
    edges, start = [], 0
    for left in range(buckets, 1, -1):
        if start == len(rising):
            break
        edge = rising[start + max((len(rising) - start) // left - 1, 0)]
        start = int(np.searchsorted(rising, edge, side="right"))
        if start < len(rising):
            edges.append(edge)
    return np.array([*edges, np.inf])


def choose_features(
    rows: pl.LazyFrame, fields: Sequence[Field], settings: Encoding, listed: Mapping[str, int]
) -> list[FieldVocabulary]:
    """`listed` has, for each history, the place of the field that it lists."""
    counters = [
        _Lengths(settings, listed[field.name]) if field.name in listed else _counter_for(field, settings)
        for field in fields
    ]
    total = 0
    for frame in rows.select(column(field.name) for field in fields).collect_batches(chunk_size=_BATCH_ROWS):
        total += frame.height
        list(in_parallel(lambda pair: pair[0].add(pair[1]), zip(counters, frame.get_columns(), strict=True)))
    return [counter.features(total) for counter in counters]


def _counter_for(field: Field, settings: Encoding) -> _Categories | _Numbers | _Vectors:
    if field.kind == "sparse":
        raise InputError(f"The sparse column {field.name!r} can only be read by `model: fm-ftrl`.")
    if field.kind == "numeric":
        return _Numbers(settings)
    if field.kind == "vector":
        return _Vectors(field.name)
    return _Categories(settings, native.LAST_CATEGORIES if field.kind == "multi" else native.CATEGORY)

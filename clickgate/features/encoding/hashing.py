"""Encodes features without a vocabulary, for ids that churn: each is the 64-bit hash of its field and value.

See Weinberger, Dasgupta, Langford, Smola and Attenberg (2009), "Feature Hashing for Large Scale Multitask
Learning".
"""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from clickgate.config.ftrl import MOST_KNOTS, Hashing
from clickgate.config.schema import Field
from clickgate.errors import InputError
from clickgate.features.encoding import hashing_kernel as native
from clickgate.features.encoding.columns import ColumnFinder
from clickgate.features.encoding.hashing_kernel import Hashed
from clickgate.runtime.native import arrow
from clickgate.runtime.native.hashing import hash_strings

_KINDS = {
    "numeric": native.NUMBER,
    "categorical": native.CATEGORY,
    "multi": native.CATEGORIES,
    "vector": native.PAIRS,
    "sparse": native.PAIRS,
}
_KNOTS_ACROSS = 4
"""Numbers that span less than a doubling get so many knots between their lowest and highest tenth."""


class Hasher:
    """A category, each of a cell's several, a missing cell and a cross are features of value 1.

    A number is shared between two knots. A sparse column's pairs are taken as they are. A vector is scaled
    to length 1, and each of its numbers is a pair named by its place and the vector's length.
    """

    def __init__(self, fields: Sequence[Field], settings: Hashing) -> None:
        crossable = {
            field.name: index for index, field in enumerate(fields) if _KINDS[field.kind] != native.PAIRS
        }
        crossed = [name for cross in settings.crosses for name in cross]
        for name in crossed:
            if name not in crossable:
                raise InputError(
                    f"ftrl.hashing.crosses: {name!r} is not a numeric, categorical or multi field; "
                    f"choose from {', '.join(crossable) or 'none'}."
                )
        self.recipe = native.Recipe(
            kinds=np.array([_KINDS[field.kind] for field in fields]),
            seeds=hash_strings(pl.Series([field.name for field in fields])),
            knots_per_doubling=np.array(
                [settings.knots_by_field.get(name, settings.knots_per_doubling) for name, _ in fields]
            ),
            cross_starts=np.cumsum([0, *map(len, settings.crosses)]),
            cross_fields=np.array([crossable[name] for name in crossed], np.int64),
        )
        self._vectors = [field for field in fields if field.kind == "vector"]
        self._find_vectors = ColumnFinder(self._vectors)
        self._find_columns = ColumnFinder(
            [Field(f.name, "sparse") if f in self._vectors else f for f in fields]
        )
        self._room_a_row = 2 * len(fields) + len(settings.crosses)

    def hash(self, frame: pl.DataFrame) -> Hashed:
        """Hash a frame whose fields have the types that `cells.conform` gives. Others are ignored."""
        if self._vectors:
            frame = frame.with_columns(as_pairs(frame.to_series(int(at))) for at in self._find_vectors(frame))
        hashed = self._hash(frame, frame.height * self._room_a_row)
        size = int(hashed.starts[-1])
        if size > len(hashed.keys):
            # Capped, so that one huge row does not inflate every later request.
            self._room_a_row = min(size * 5 // (4 * frame.height) + 1, 1_024)
            hashed = self._hash(frame, size)
        return Hashed(hashed.starts, hashed.keys[:size], hashed.values[:size], hashed.field_starts)

    def _hash(self, frame: pl.DataFrame, room: int) -> Hashed:
        columns = self._find_columns(frame)
        out = Hashed(
            np.zeros(frame.height + 1, np.int64),
            np.empty(room, np.uint64),
            np.empty(room, np.float32),
            np.empty((frame.height, len(columns) + 1), np.int32),
        )
        scratch = np.empty((len(columns), native.TILE_ROWS), np.uint64)
        for batch, first, rows in arrow.batches(frame):
            native.hash_rows(self.recipe, batch, columns, first, rows, scratch, out)
        return out


def suited_to(rows: pl.DataFrame, fields: Sequence[Field], settings: Hashing) -> Hashing:
    """Return `settings` with more knots for numbers that vary little for their size, such as years."""
    finer = {}
    for name in (name for name, kind in fields if kind == "numeric"):
        numbers = rows.get_column(name).drop_nulls().to_numpy()
        numbers = numbers[np.isfinite(numbers) & (numbers != 0)]
        low, high = np.quantile(numbers, [0.1, 0.9]) if len(numbers) else (0, 0)
        if np.sign(low) == np.sign(high) != 0 and 0 < (doublings := abs(math.log2(high / low))) < 1:
            finer[name] = min(
                max(math.ceil(_KNOTS_ACROSS / doublings), settings.knots_per_doubling), MOST_KNOTS
            )
    return settings.model_copy(update={"knots_by_field": finer | settings.knots_by_field})


def as_pairs(vectors: pl.Series) -> pl.Series:
    """Vectors as the pairs that are hashed."""
    number = pl.element().cast(pl.Float64)
    name = pl.format("{}/{}", pl.int_range(pl.len()), pl.len())
    value = (number / number.pow(2).sum().sqrt()).fill_nan(0).cast(pl.Float32)
    return vectors.list.eval(pl.struct(name.alias("name"), value.alias("value")))

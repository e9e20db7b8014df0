"""The one encoder: it is stored inside a model, and serves training, batch scoring and HTTP."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.encoding import Encoding
from clickgate.config.schema import Field
from clickgate.errors import InputError
from clickgate.features.encoding import encoder_kernel as native
from clickgate.features.encoding.columns import ColumnFinder, Columns, to_frame
from clickgate.features.encoding.vocabulary import FieldVocabulary, choose_features
from clickgate.runtime.native import arrow
from clickgate.runtime.native.hashing import hash_strings
from clickgate.runtime.native.jit import entry_point
from clickgate.runtime.native.pinning import Pinned

_KINDS = {
    "numeric": (native.BUCKETED, native.LOG_SQUARED),
    "categorical": (native.CATEGORY,),
    "multi": (native.FIRST_CATEGORIES, native.LAST_CATEGORIES, native.HISTORY),
    "vector": (native.VECTOR,),
}
_HASHED = (*_KINDS["categorical"], *_KINDS["multi"])


class Encoded(NamedTuple):
    """A field's embedding is the sum over its slots of value * E[id]."""

    ids: NDArray[np.int32]
    """[rows, slots]"""
    values: NDArray[np.float32]
    """[rows, slots]: 1/n for each of a cell's n categories, a vector's scaled numbers, and 0 for padding."""


class Encoder:
    """Each field owns a run of ids: unknown, missing, then its categories by hash or its buckets in order.

    A history has no categories of its own. Its slots hold those of the field that it lists, newest first.
    """

    def __init__(self, fields: Sequence[Field], features: Sequence[FieldVocabulary]) -> None:
        self.fields = tuple(fields)
        self.offsets = np.cumsum([0, *(native.RESERVED_IDS + len(own.table) for own in features)])
        self.feature_count = int(self.offsets[-1])
        self.slot_fields = np.repeat(np.arange(len(fields)), [own.slots for own in features])
        self.unknown_ids = self.offsets[:-1] + native.UNKNOWN
        self.missing_ids = self.offsets[:-1] + native.MISSING
        self.histories = {place: own.listed for place, own in enumerate(features) if own.listed >= 0}
        """For the place of each history, that of the field which it lists."""
        self.tables = _lay_out(features, self.offsets)
        self._find_columns = ColumnFinder(self.fields)
        self._names = [name for name, _ in fields]

    @classmethod
    def fit(
        cls,
        rows: pl.LazyFrame,
        fields: Sequence[Field],
        settings: Encoding,
        histories: Mapping[str, str] = {},
    ) -> "Encoder":
        """`histories` are as `Schema.histories`. Any other list gets categories of its own."""
        names = [name for name, _ in fields]
        listed = {name: names.index(other) for name, other in histories.items()}
        return cls(fields, choose_features(rows, fields, settings, listed))

    def grown_by(self, rows: pl.LazyFrame, settings: Encoding) -> "Encoder":
        """Return an encoder that also knows the new categories in `rows`, up to `max_categories`."""
        features = [
            FieldVocabulary(int(field["kind"]), int(field["slots"]), self._table(index), int(field["listed"]))
            for index, field in enumerate(self.tables.fields)
        ]
        growing = [index for index, field in enumerate(self.fields) if field.kind != "numeric"]
        listed = {self._names[place]: other for place, other in self.histories.items()}
        found = choose_features(rows, [self.fields[i] for i in growing], settings, listed) if growing else []
        for index, new in zip(growing, found, strict=True):
            own = features[index]
            if own.kind == native.VECTOR:
                if own.slots != new.slots and new.table.any() and own.table.any():
                    raise InputError(
                        f"The vectors in {self.fields[index].name!r} had length {own.slots}, and now have "
                        f"{new.slots}. Train --since the change."
                    )
                continue
            added = np.setdiff1d(new.table, own.table)[: max(settings.max_categories - len(own.table), 0)]
            features[index] = own._replace(
                slots=max(own.slots, new.slots), table=np.union1d(own.table, added)
            )
        return Encoder(self.fields, features)

    def encode(self, frame: pl.DataFrame) -> Encoded:
        """Encode a frame whose fields have the types that `cells.conform` gives. Others are ignored."""
        places, (ids, values) = self._find_columns(frame), self._empty(frame.height)
        pinned = self._pinned
        for batch, first, rows in arrow.batches(frame):
            native.encode(pinned.address, batch, places, ids[first : first + rows], values[first:])
        return Encoded(ids, values)

    def encode_columns(self, columns: Columns, rows: int) -> Encoded:
        """Encode conformed cells by column. Lists are read in place; other sequences go through a frame."""
        every, encoded = list(map(columns.get, self._names, repeat([None]))), self._empty(rows)
        pinned = self._pinned
        if _list_encoder()(pinned.address, id(every), id(None), *encoded):
            return encoded
        return self.encode(to_frame(columns, self.fields, rows))

    def own_ids(self, name: str, cells: Sequence[object]) -> NDArray[np.int64]:
        """The ids of one categorical field's cells, counted from its first. A missing cell is unknown."""
        keys = self._table(self._names.index(name))
        hashes = hash_strings(pl.Series(cells, dtype=pl.String).fill_null(""))
        places = np.searchsorted(keys, hashes)
        is_known = np.searchsorted(keys, hashes, "right") > places
        return np.where(is_known, native.RESERVED_IDS + places, native.UNKNOWN)

    @cached_property
    def _pinned(self) -> Pinned:
        """The tables at a fixed address. Keep a reference while using it: a thread may replace this one."""
        return Pinned(self.tables, native.TABLES)

    def _empty(self, rows: int) -> Encoded:
        shape = rows, len(self.slot_fields)
        return Encoded(np.empty(shape, np.int32), np.empty(shape, np.float32))

    def unknown_counts(self, encoded: Encoded) -> dict[str, float]:
        """Count each field's cells that are not in the vocabulary. A list counts by its share of those."""
        unknown = encoded.ids == self.unknown_ids[self.slot_fields].astype(np.int32)
        by_slot = encoded.values.sum(axis=0, dtype=np.float64, where=unknown)
        return dict(zip(self._names, np.bincount(self.slot_fields, by_slot).tolist(), strict=True))

    def ids_in(self, other: "Encoder") -> NDArray[np.int64]:
        """For each id here, the id of the same feature in `other`, or -1. A bucket maps by its upper edge."""
        mapped = np.full(self.feature_count, -1)
        for index, field in enumerate(self.fields):
            if field not in other.fields:
                continue
            there = other.fields.index(field)
            is_alike = self.tables.fields[index]["kind"] == other.tables.fields[there]["kind"]
            if field.kind == "numeric" and not is_alike:
                continue
            ours, theirs = self._table(index), other._table(there)
            places = np.searchsorted(theirs, ours)
            found = np.isin(ours, theirs, assume_unique=True) | (field.kind == "numeric")
            if field.kind == "vector":
                places, found = np.arange(len(ours)), np.full(len(ours), len(ours) == len(theirs))
            first, own = other.offsets[there], mapped[self.offsets[index] : self.offsets[index + 1]]
            own[: native.RESERVED_IDS] = first + np.arange(native.RESERVED_IDS)
            own[native.RESERVED_IDS :] = np.where(found, first + native.RESERVED_IDS + places, -1)
        return mapped

    @property
    def unit_valued(self) -> NDArray[np.bool_]:
        """For each field, whether it has one slot whose value is always 1."""
        return np.isin(self.tables.fields["kind"], (native.BUCKETED, native.CATEGORY))

    @property
    def vocabulary_bytes(self) -> int:
        """The number of bytes that the look-up tables take in memory."""
        return sum(table.nbytes for table in self.tables)

    def to_tensors(self) -> dict[str, NDArray[Any]]:
        fields = self.tables.fields
        hashed = np.isin(fields["kind"], _HASHED)
        keys = [self._table(index) for index in np.flatnonzero(hashed).tolist()]
        return {
            "fields": np.stack([fields["kind"], fields["slots"], fields["size"]], axis=1),
            "keys": np.concatenate([*keys, np.empty(0, np.uint64)]).view(np.int64),
            "edges": self.tables.edges[: -native.SPARE],
        } | ({"listed": fields["listed"].copy()} if self.histories else {})

    @classmethod
    def from_tensors(cls, fields: Sequence[Field], tensors: Mapping[str, NDArray[Any]]) -> "Encoder":
        """Raises ValueError if the tensors do not describe `fields`."""
        tables = {False: tensors["keys"].view(np.uint64), True: tensors["edges"].astype(np.float64)}
        features, records = [], tensors["fields"].tolist()
        listed = tensors.get("listed", np.full(len(fields), -1)).tolist()
        for field, (kind, slots, size), other in zip(fields, records, listed, strict=True):
            numeric = kind not in _HASHED
            table, tables[numeric] = np.split(tables[numeric], [size])
            fits = kind in _KINDS[field.kind] and len(table) == size >= numeric and slots >= 1
            fits &= (
                other >= 0 and records[other][0] == native.CATEGORY if kind == native.HISTORY else other < 0
            )
            rising = (slots == 1 or field.kind == "multi") and (table[1:] > table[:-1]).all()
            if not (fits and (slots == size if field.kind == "vector" else rising)):
                raise ValueError(f"the encoder's table for {field.name!r} is inconsistent")
            features.append(FieldVocabulary(kind, slots, table, other))
        return cls(fields, features)

    def _table(self, index: int) -> NDArray[Any]:
        field = self.tables.fields[index]
        table = self.tables.keys if field["kind"] in _HASHED else self.tables.edges
        return table[field["start"] : field["start"] + field["size"]]


@cache
def _list_encoder() -> Callable[..., bool]:
    return entry_point(native.encode_lists, 0, 0, 0, np.empty((0, 0), np.int32), np.empty((0, 0), np.float32))


def _lay_out(features: Sequence[FieldVocabulary], offsets: NDArray[np.int64]) -> native.Tables:
    records = np.zeros(len(features), native.FIELD)
    keys: list[NDArray[Any]] = []
    edges: list[NDArray[Any]] = []
    directories: list[NDArray[np.uint32]] = []
    for index, own in enumerate(features):
        tables = keys if own.kind in _HASHED else edges
        start, first_slot = sum(map(len, tables)), records["slots"].sum()
        entry = sum(map(len, directories))
        records[index] = (
            own.kind,
            offsets[index],
            first_slot,
            own.slots,
            start,
            len(own.table),
            entry,
            own.listed,
        )
        tables.append(own.table)
        if tables is keys:
            keys.append(np.array([native.END_OF_KEYS]))
            directories.append(directory_of(own.table, start))
    return native.Tables(
        records,
        np.concatenate([*keys, np.zeros(native.SPARE, np.uint64)]),
        np.concatenate([*directories, np.empty(0, np.uint32)]),
        np.concatenate([*edges, np.zeros(native.SPARE)]),
    )


def directory_of(keys: NDArray[Any], start: int) -> NDArray[np.uint32]:
    """The part of `Tables.directory` for sorted hashes that begin at `start`."""
    ranges = ((keys >> np.uint64(32)) * np.uint64(len(keys))) >> np.uint64(32)
    sizes = np.bincount(ranges.astype(np.int64), minlength=max(len(keys), 1))
    return (start + np.concatenate([[0], np.cumsum(sizes)])).astype(np.uint32)

"""Finds the text of a model's categories. The model keeps only their hashes, which ONNX cannot compute."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.schema import Field, Schema
from clickgate.errors import RefusedError
from clickgate.features.encoding.encoder import Encoder
from clickgate.features.store import FeatureStore
from clickgate.ingestion.stored.fields import scan_as
from clickgate.ingestion.values.cells import column
from clickgate.runtime.native.hashing import hash_strings
from clickgate.storage import partitions
from clickgate.storage.stores import Storage

_PARTITIONS_AT_A_TIME = 16
_TEXT = ("categorical", "multi")


def tables(encoder: Encoder) -> dict[str, np.ndarray]:
    """Each field's hashes, bucket edges or vector scales, in the order of its ids."""
    stored, found = encoder.to_tensors(), {}
    rest = {True: stored["keys"].view(np.uint64), False: stored["edges"]}
    for (name, kind), (_, _, size) in zip(encoder.fields, stored["fields"], strict=True):
        found[name], rest[kind in _TEXT] = np.split(rest[kind in _TEXT], [size])
    return found


def categories(
    storage: Storage, config: Config, features: FeatureStore, schema: Schema, encoder: Encoder
) -> dict[str, list[str]]:
    """Each field's values in the order of their ids, as found in the stored logs and side tables."""
    sources = {partitions.side_table(name): entity.fields for name, entity in schema.entities.items()}
    found: dict[str, list[str]] = {}
    from_sides = {field for fields in sources.values() for field in fields}
    sources[partitions.LOG] = tuple(field for field in schema.fields if field not in from_sides)
    for kind, fields in sources.items():
        found |= _search(
            storage, config, features, kind, schema, encoder, [f for f in fields if f.kind in _TEXT]
        )
    return found


def _search(
    storage: Storage,
    config: Config,
    features: FeatureStore,
    kind: str,
    schema: Schema,
    encoder: Encoder,
    fields: Sequence[Field],
) -> dict[str, list[str]]:
    hashes = {field: tables(encoder)[field.name] for field in fields}
    texts = {field: np.full(len(hashes[field]), "", object) for field in fields}
    unread = partitions.stored(storage.ledger, kind)
    while (lacking := [field for field in fields if not all(texts[field])]) and unread:
        unread, newest = unread[:-_PARTITIONS_AT_A_TIME], unread[-_PARTITIONS_AT_A_TIME:]
        if kind == partitions.LOG and not set(lacking) <= set(schema.log_fields):
            logged = scan_as(storage, config, newest, schema, schema.log_fields).collect()
            rows = features.join(logged, schema).lazy()
        else:
            rows = scan_as(storage, config, newest, schema, lacking)
        for field in lacking:
            values = _distinct(rows, field)
            _, ours, theirs = np.intersect1d(hashes[field], hash_strings(values), return_indices=True)
            texts[field][ours] = values.gather(theirs).to_numpy()
    if lacking:
        counts = ", ".join(f"{np.count_nonzero(texts[field] == ''):,} of {field.name!r}" for field in lacking)
        raise RefusedError(
            f"It knows values that are in no stored row any more ({counts}), and it keeps only their hashes. "
            "Retention or `remove` took those rows: train a new version, and export that."
        )
    return {field.name: texts[field].tolist() for field in fields}


def _distinct(rows: pl.LazyFrame, field: Field) -> pl.Series:
    cells = column(field.name).explode(empty_as_null=False) if field.kind == "multi" else column(field.name)
    return rows.select(cells.drop_nulls().unique()).collect(engine="streaming").to_series()

"""Reads the features that the service would give a row without a time: those of the online store."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from clickgate.config.schema import Schema
from clickgate.features.published import AFTER_PAUSE, PublishedFeatures, PublishedTable
from clickgate.features.replica import Replica
from clickgate.features.stages import stages
from clickgate.features.store import FeatureStore, read_published
from clickgate.features.tables import online_rows
from clickgate.features.views import View
from clickgate.ingestion.values.cells import TYPES
from clickgate.runtime.progress import progress_bar
from clickgate.storage.stores import Storage

KEY, STAMP = "_snapshot:key", "_snapshot:stamp"
_KEYS_AT_ONCE = 20_000


@dataclass(frozen=True)
class ViewSnapshot:
    view: View
    rows: pl.DataFrame
    """KEY, STAMP in seconds since 1970, and the view's fields."""
    present: float = math.nan
    """The time as of which it is read, if that is not the wall clock's."""
    expires: float = math.inf
    """When the last of its values expires."""


def views_in_order(schema: Schema) -> list[View]:
    return [view for stage in stages(schema) for view in stage.views]


def _empty(view: View) -> pl.DataFrame:
    return pl.DataFrame(
        schema={KEY: pl.String, STAMP: pl.Float64} | {name: TYPES[kind] for name, kind in view.fields}
    )


def read(
    storage: Storage, store: FeatureStore, state: PublishedFeatures, schema: Schema
) -> Iterator[ViewSnapshot]:
    """The caller keeps `state` from being replaced."""
    for view in views_in_order(schema):
        table, frames = state.tables[view.name], [_empty(view)]
        online = online_rows.keys(storage.files, view, table, math.inf) if table.has_rows else None
        keys = [] if online is None else online.filter(~online.str.starts_with(AFTER_PAUSE)).to_list()
        replica = (
            Replica.open(storage.files, state.replicas[view.name]) if view.name in state.replicas else None
        )
        with progress_bar(f"Reading the features of {view.entity}", len(keys)) as advance:
            for first in range(0, len(keys), _KEYS_AT_ONCE):
                some = keys[first : first + _KEYS_AT_ONCE]
                if replica:
                    entries = dict(zip(some, replica.entries(some), strict=True))
                else:
                    (entries,) = read_published(store, state, [(view, some)])
                rows = [(key, *entry) for key, entry in entries.items() if not math.isnan(entry[0])]
                frames.append(pl.DataFrame(rows, frames[0].schema, orient="row"))
                advance(len(entries))
        stands_still = table.paused_at or storage.has_simulated_clock
        present = state.present(view, storage.now()).timestamp() if stands_still else math.nan
        yield ViewSnapshot(view, pl.concat(frames), present, _expiry(view, table))


def _expiry(view: View, table: PublishedTable) -> float:
    if view.ttl and table.online_through:
        return (table.online_through + view.ttl).timestamp()
    has_lost_all = view.ttl and not table.has_rows and (table.last_removal or table.trimmed_through)
    return -math.inf if has_lost_all else math.inf

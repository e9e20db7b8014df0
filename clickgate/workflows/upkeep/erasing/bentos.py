"""Deletes the pinned Bentos whose features hold erased values. Other Bentos carry no features."""

from pathlib import Path

import polars as pl

from clickgate.features.views import KEY_SEPARATOR
from clickgate.ingestion.erasure.erasures import Erased
from clickgate.serving.bento.store import BentoStore


def delete_pinned(store: BentoStore, erased: Erased) -> list[str]:
    """Return the folder names of the Bentos that were deleted. The caller holds the `packaging` lock."""
    found = [bento for bento in store.pinned() if any(_holds(t, erased) for t in bento.rglob("*.parquet"))]
    store.delete(found)
    return [bento.name for bento in found]


def _holds(table: Path, erased: Erased) -> bool:
    """Whether any text column holds an erased value. Feast's columns do not have the log's names."""
    for column in pl.read_parquet(table, glob=False).select(pl.col(pl.String, pl.List(pl.String))):
        values = column.str.split(KEY_SEPARATOR) if column.dtype == pl.String else column
        if erased.among(values.explode()):
            return True
    return False

"""Drops whole columns from the stored rows. No row comes or goes, so nothing made from them has to change."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial

import polars as pl

from clickgate.ingestion.stored.unread import UNREAD
from clickgate.ingestion.values.chunks import folded
from clickgate.storage import merging, partitions
from clickgate.workflows.workspace import Workspace


def drop(workspace: Workspace, names: Collection[str]) -> None:
    """Rewrite each stored file that has one of the columns. The caller holds the `ingest` lock."""
    by_file = defaultdict(list)
    for partition in partitions.every(workspace.ledger):
        by_file[partition.file].append(partition)
    for group in by_file.values():
        stored = partitions.scan(workspace.storage, group[0])
        wanted = [name for name in stored.collect_schema() if name == UNREAD or _is_among(name, names)]
        cells = pl.concat(
            partitions.scan(workspace.storage, p).select(pl.selectors.by_name(wanted)) for p in group
        ).collect()
        if not without(names, cells).equals(cells):
            merging.merge(workspace.storage, group, partial(without, names))


def without(names: Collection[str], rows: pl.DataFrame) -> pl.DataFrame:
    if UNREAD in rows.columns:
        sent = rows[UNREAD].explode(empty_as_null=False).struct.field("name").drop_nulls().unique()
        unwanted = [name for name in sent if _is_among(name, names)]
        rows = rows.with_columns(
            pl.col(UNREAD).list.filter(~pl.element().struct.field("name").is_in(unwanted))
        )
    return rows[[name for name in rows.columns if not _is_among(name, names)]]


def _is_among(name: str, names: Collection[str]) -> bool:
    return folded(name) in map(folded, names)

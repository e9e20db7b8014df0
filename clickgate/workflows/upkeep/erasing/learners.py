"""Works out which versions have learned from the rows that are being erased."""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from clickgate.config.schema import TIME
from clickgate.errors import ClickgateError
from clickgate.ingestion.erasure.erasures import Erased
from clickgate.registry import versions
from clickgate.registry.versions import Version
from clickgate.storage import batches, partitions
from clickgate.workflows.upkeep.erasing.stored_rows import ErasureHit
from clickgate.workflows.workspace import Workspace


def versions_that_learned(workspace: Workspace, erased: Erased, hits: Sequence[ErasureHit]) -> list[str]:
    """Name the versions that read one of the rows, or started from the weights of one that did."""
    every, found = versions.every(workspace.ledger), list[str]()
    for hit in hits:
        if (rows := hit.rows.filter(erased.holds(hit.rows))).height:
            batch = batches.get(workspace.ledger, hit.partition.batch) if hit.partition.batch else None
            later = (version for version in every if version.created >= (batch or hit.partition).created)
            found += [version.name for version in later if _read(version, hit.partition.kind, rows)]
    for version in every:
        found += [version.name] if version.manifest.lineage.started_from in found else []
    return [version.name for version in every if version.name in found]


def versions_that_know(workspace: Workspace, column: str, values: Sequence[str]) -> list[str]:
    """Name the versions that have a weight for one of the values, even if its rows have been cleared."""
    found, rows = [], pl.DataFrame({column: values}, {column: pl.String})
    for version in versions.kept(workspace.ledger):
        if dict(version.manifest.log_schema.fields).get(column) in ("categorical", "multi"):
            with suppress(ClickgateError):  # A damaged model is neither served nor continued.
                unknown = versions.load_model(workspace.files, version).unknown_counts(rows)
                found += [version.name] if unknown.get(column, len(values)) < len(values) else []
    return found


def _read(version: Version, kind: str, rows: pl.DataFrame) -> bool:
    manifest = version.manifest
    if kind in map(partitions.side_table, manifest.log_schema.entities):
        return True
    return (
        kind == partitions.LOG
        and rows[TIME].is_between(manifest.lineage.first_time, manifest.seen_through).any()
    )

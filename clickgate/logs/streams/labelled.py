"""The partitions of the log that are derived from one partition of impressions. They share its batch."""

import uuid
from dataclasses import dataclass
from pathlib import PurePosixPath

import polars as pl
import sqlalchemy as sa

from clickgate.config.schema import ID, LABEL, RESERVED, TIME, WEIGHT
from clickgate.logs import batches, partitions
from clickgate.logs.partitions import Partition
from clickgate.logs.streams import spans
from clickgate.storage import tables
from clickgate.storage.workspace import Workspace

_WANTED = "wanted"


@dataclass(frozen=True)
class Revision:
    """How the log has to change. `written` is on disk, and counts once it is committed."""

    written: list[Partition]
    wrong: list[Partition]
    new_rows: int
    corrected: int
    """Rows that were stored with the other label."""
    withdrawn: int
    """Rows that were stored, and now wait again."""


def derived_from(workspace: Workspace, impressions: Partition) -> list[Partition]:
    own = partitions.of_batch(workspace, str(impressions.batch))
    return [p for p in own if p.kind == partitions.LOG and _name(p).startswith(f"{_name(impressions)}-")]


def not_in_log(workspace: Workspace, impressions: Partition, rows: pl.DataFrame) -> pl.DataFrame:
    """Without the rows that a labelled file or served traffic has put in the log."""
    table, reach = tables.partitions.c, spans.reach(workspace.config)
    is_derived = sa.exists().where(
        tables.batches.c.id == table.batch, tables.batches.c.kind == partitions.IMPRESSIONS
    )
    is_near = (table.last_time >= impressions.first_time - reach) & (
        table.first_time <= impressions.last_time + reach
    )
    for other in partitions.where(workspace, partitions.LOG, is_near & ~is_derived):
        rows = rows.join(partitions.scan(workspace, other).select(ID).collect(), on=ID, how="anti")
    return rows


def revise(workspace: Workspace, impressions: Partition, labels: pl.DataFrame) -> Revision:
    """Have the log hold just these ids with these labels. A partition that is right is left as it is."""
    missing, wrong = labels.select(ID, pl.col(LABEL).alias(_WANTED)), []
    corrected = withdrawn = stored_before = 0
    for partition in derived_from(workspace, impressions):
        stored = partitions.scan(workspace, partition).select(ID, LABEL).collect()
        compared = stored.join(missing, on=ID, how="left")
        differing, unwanted = (
            int((compared[LABEL] != compared[_WANTED]).sum()),
            compared[_WANTED].null_count(),
        )
        corrected, withdrawn = corrected + differing, withdrawn + unwanted
        stored_before += stored.height - unwanted
        if differing or unwanted:
            wrong.append(partition)
        else:
            missing = missing.join(stored, on=ID, how="anti")
    written = [_write(workspace, impressions, missing.rename({_WANTED: LABEL}))] if missing.height else []
    return Revision(written, wrong, labels.height - stored_before, corrected, withdrawn)


def _write(workspace: Workspace, impressions: Partition, labels: pl.DataFrame) -> Partition:
    rows = partitions.scan(workspace, impressions).collect().join(labels, on=ID, maintain_order="left")
    batch = batches.get(workspace, str(impressions.batch))
    kept = (batch and batch.settings.get("clicks.negative_rate")) or workspace.config.clicks.negative_rate
    weight = pl.col(WEIGHT) if WEIGHT in rows.columns else pl.lit(1.0)
    rows = rows.with_columns(
        pl.when(pl.col(LABEL) == 0).then(weight / kept).otherwise(weight).cast(pl.Float32).alias(WEIGHT)
    )
    rows = rows[[ID, TIME, LABEL, WEIGHT, *(name for name in rows.columns if name not in RESERVED)]]
    # Never a name that was used before: readers take a path for its content.
    name = f"{_name(impressions)}-{uuid.uuid4().hex[:12]}"
    return partitions.write(workspace, partitions.LOG, rows, name=name, batch=impressions.batch)


def _name(partition: Partition) -> str:
    return PurePosixPath(partition.path).stem

"""Writes those of a file's good rows whose ids are new."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from clickgate.ingestion.aggregated import aggregates
from clickgate.ingestion.duplicates.seen_ids import SeenIds
from clickgate.ingestion.intake.writer import PartitionWriter


@dataclass(frozen=True)
class NewRows:
    count: int = 0
    overlaps: tuple[str, ...] = ()
    """The batches that hold the rows which were not new."""
    replaced: int = 0
    """How many of the rows that were not new took the place of a stored row."""
    doubts: tuple[str, ...] = ()


def write_new_rows(
    good: Iterable[pl.DataFrame], seen: SeenIds | None, writer: PartitionWriter, negative_rate: float
) -> NewRows:
    """Write the rows whose ids are not among the `seen` ones. Without `seen`, every row is new."""
    count = 0
    for rows in good:
        new = rows if seen is None else seen.new_rows(rows)
        count += new.height
        for frame in aggregates.spread(new, negative_rate):
            writer.add(frame)
    written = writer.finish()
    if seen is None:
        return NewRows(count)
    return NewRows(count, seen.overlaps, doubts=tuple(seen.conflicts(written)))

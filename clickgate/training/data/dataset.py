"""A data set on disk: training and validation rows with their features joined, in time order."""

import io
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from clickgate.config.schema import TIME, Schema
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.labels.events.coverage import Spans
from clickgate.objectives import Objectives, having_learned, objectives_of

Part = Literal["train", "validation", "late"]
"""`late` holds rows that a continued champion has learned, with only what their events have added since."""
_SUMMARY_FILE = "dataset.json"


class Summary(Frozen):
    log_schema: Schema
    train_rows: int
    validation_rows: int
    first_time: datetime
    seen_through: datetime
    """The time of the last validation row: only later rows may judge a model made from this data set."""

    event_spans: dict[str, Spans] = {}
    """For each objective with events, the stretches of time that those covered."""


@dataclass(frozen=True)
class Shard:
    """Some rows of a data set, ready to be written."""

    parquet: bytes
    rows: int
    times: tuple[datetime, datetime]
    lowest_labels: tuple[float, ...]

    @classmethod
    def of(cls, objectives: Objectives, frame: pl.DataFrame) -> "Shard":
        frame.write_parquet(content := io.BytesIO(), compression="lz4")
        labels = (pl.col(objective.column).min().fill_null(math.inf) for objective in objectives)
        first, last, *lowest = frame.select(pl.min(TIME), pl.max(TIME).alias("last"), *labels).row(0)
        return cls(content.getvalue(), frame.height, (first, last), tuple(lowest))


@dataclass(frozen=True)
class Dataset:
    """A folder of Parquet shards. Each holds the reserved columns and the schema's `row_fields`."""

    folder: Path
    summary: Summary

    @classmethod
    def open(cls, folder: Path) -> "Dataset":
        return cls(folder, Summary.model_validate_json((folder / _SUMMARY_FILE).read_bytes()))

    @classmethod
    def write(
        cls,
        folder: Path,
        schema: Schema,
        train: Iterable[pl.DataFrame],
        validation: Iterable[pl.DataFrame],
        event_spans: Mapping[str, Spans] = {},
    ) -> "Dataset":
        shard = partial(Shard.of, objectives_of(schema))
        return cls.of_shards(folder, schema, map(shard, train), map(shard, validation), event_spans)

    @classmethod
    def of_shards(
        cls,
        folder: Path,
        schema: Schema,
        train: Iterable[Shard],
        validation: Iterable[Shard],
        event_spans: Mapping[str, Spans] = {},
    ) -> "Dataset":
        folder.mkdir(parents=True, exist_ok=True)
        rows = {"train": 0, "validation": 0}
        times: list[datetime] = []
        lowest = np.full(len(objectives_of(schema)), math.inf)
        for part, shards in (("train", train), ("validation", validation)):
            for index, shard in enumerate(shard for shard in shards if shard.rows):
                (folder / f"{part}-{index:06}.parquet").write_bytes(shard.parquet)
                rows[part] += shard.rows
                times += shard.times
                lowest = np.minimum(lowest, shard.lowest_labels)
            if not rows[part]:
                raise InputError(
                    f"There are no {part} rows. Ingest more logs, over more distinct times, or widen "
                    "training.where if it is set."
                )
        summary = Summary(
            log_schema=having_learned(schema, lowest.tolist()),
            train_rows=rows["train"],
            validation_rows=rows["validation"],
            first_time=min(times),
            seen_through=max(times),
            event_spans=dict(event_spans),
        )
        (folder / _SUMMARY_FILE).write_text(summary.model_dump_json(), encoding="utf-8")
        return cls(folder, summary)

    def add_late_rows(self, rows: pl.DataFrame) -> None:
        if rows.height:
            rows.write_parquet(self.folder / "late-000000.parquet", compression="lz4")

    @property
    def schema(self) -> Schema:
        return self.summary.log_schema

    @property
    def objectives(self) -> Objectives:
        return objectives_of(self.schema)

    def rows(self, part: Part) -> int:
        return self.summary.train_rows if part == "train" else self.summary.validation_rows

    def shards(self, part: Part) -> list[Path]:
        """Files that each fit in memory, in time order."""
        return sorted(self.folder.glob(f"{part}-*.parquet"))

    def frames(self, part: Part) -> Iterator[pl.DataFrame]:
        return (pl.read_parquet(shard, glob=False) for shard in self.shards(part))

    def newest_frames(self, rows: int) -> Iterator[pl.DataFrame]:
        """Exactly so many of the last training rows, in time order. Older shards are not read."""
        spare = self.summary.train_rows - rows
        for shard in self.shards("train"):
            lazy = pl.scan_parquet(shard, glob=False)
            height = lazy.select(pl.len()).collect().item()
            if spare < height:
                yield lazy.slice(max(spare, 0)).collect()
            spare -= height

    def scan(self, part: Part) -> pl.LazyFrame:
        return pl.scan_parquet(self.shards(part), glob=False)

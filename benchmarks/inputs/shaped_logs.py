"""Simulated logs in the shape of the public sets: their fields, with long-tailed ids and learnable clicks."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from clickgate.config.schema import LABEL, TIME, WEIGHT, Columns, Schema
from clickgate.ingestion.values.cells import TIME_TYPE


@dataclass(frozen=True)
class Shape:
    numbers: int
    categories: tuple[int, ...]
    """How many values each categorical field has."""
    embedding_size: int
    hidden: tuple[int, ...]

    @property
    def schema(self) -> Schema:
        numeric = tuple(f"I{i + 1}" for i in range(self.numbers))
        categorical = tuple(f"C{i + 1}" for i in range(len(self.categories)))
        return Schema(columns=Columns(label="label", numeric=numeric, categorical=categorical))


# fmt: off
CRITEO = Shape(13, (
    1_400, 550, 250_000, 170_000, 300, 20, 12_000, 630, 3, 50_000, 5_200, 240_000, 3_200,
    27, 11_000, 220_000, 10, 4_700, 2_000, 4, 230_000, 18, 15, 65_000, 90, 45_000,
), 10, (400, 400, 400))
AVAZU = Shape(0, (
    24, 7, 7, 7, 3_600, 4_300, 25, 5_100, 310, 30, 280_000, 1_200_000,
    6_500, 5, 4, 2_500, 8, 9, 430, 4, 67, 170, 60,
), 20, (300, 300, 300))
# fmt: on

_PAIRS, _RANK = 12, 4


def rows(shape: Shape, count: int, *, seed: int = 0) -> pl.DataFrame:
    """Rows as ingest stores them. The world is the same for every seed; the seed picks the rows."""
    world, random = np.random.default_rng(0), np.random.default_rng([seed, count])
    logit, columns, tastes = np.full(count, -1.5), {}, []
    for field in shape.schema.fields[: shape.numbers]:
        level = random.normal(0, 1, count)
        missing = random.random(count) < world.uniform(0, 0.5)
        logit += world.normal(0, 0.15) * level * ~missing
        number = np.floor(np.exp(world.uniform(0, 4) + 1.5 * level))
        columns[field.name] = pl.Series(np.where(missing, np.nan, number)).fill_nan(None)
    for field, size in zip(shape.schema.fields[shape.numbers :], shape.categories, strict=True):
        rank = long_tailed(random, size, count)
        logit += world.normal(0, 0.18, size)[rank]
        columns[field.name] = _names(size).gather(rank)
        if size < 1_000:
            tastes.append(world.normal(0, 0.3, (size, _RANK)).astype(np.float32)[rank])
    for _ in range(_PAIRS):
        left, right = world.choice(len(tastes), 2, replace=False)
        logit += (tastes[left] * tastes[right]).sum(axis=1)
    clicked = random.random(count) < 1 / (1 + np.exp(-logit))
    reserved = {
        TIME: pl.Series(np.arange(count) * 1_000_000).cast(TIME_TYPE),
        LABEL: clicked.astype(np.float32),
        WEIGHT: np.ones(count, np.float32),
    }
    return pl.DataFrame(reserved | columns)


def every_value(shape: Shape) -> pl.DataFrame:
    """Rows in which each value of each field occurs: an encoder fitted on them has the full vocabulary."""
    count = max(shape.categories)
    numbers = rows(shape, count).select(shape.schema.columns.numeric).get_columns()
    names = zip(shape.schema.columns.categorical, shape.categories, strict=True)
    return pl.DataFrame(
        [*numbers, *(_names(size).gather(np.arange(count) % size).alias(n) for n, size in names)]
    )


def long_tailed(random: np.random.Generator, size: int, count: int) -> NDArray[np.int64]:
    """Zipf's law: rank r is drawn in proportion to about 1 / r."""
    return np.exp(random.random(count) * np.log(size + 1)).astype(np.int64) - 1


def _names(size: int) -> pl.Series:
    """Eight hexadecimal digits, like Criteo's."""
    scrambled = ((np.arange(size) + size) * 2_654_435_761).astype(">u4")
    return pl.Series(np.frombuffer(scrambled.tobytes().hex().encode(), "S8")).cast(pl.String)

"""Gathers what the checks need to know of a batch, as its rows stream past."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from clickgate.config.schema import LABEL, WEIGHT
from clickgate.ingestion.aggregated.aggregates import SHOWN
from clickgate.ingestion.checks.quarantine import NO_BAD_ROWS
from clickgate.ingestion.rows import Roles
from clickgate.ingestion.values import cells
from clickgate.ingestion.values.chunks import LINE, MARKS, REASON, TEXT, Chunk, own_columns

SAMPLE_ROWS = 20_000
KEPT_BAD_ROWS = 100_000
_KEPT_CHARACTERS = 2_000
_DRAW = "\x1fdraw"


@dataclass
class Tally:
    """Keeps each row's outcome for the checks that block, and a uniform sample for those that warn."""

    roles: Roles
    columns: dict[str, None] = field(default_factory=dict)
    rows: int = 0
    bad: int = 0
    erased: int = 0
    """Good rows that were dropped because their values were erased. They count among `rows`."""
    first_fault: str | None = None
    last_line: int = 0
    last_broken_line: int | None = None
    bad_rows: pl.DataFrame = field(default_factory=NO_BAD_ROWS.clone)
    doubts: set[str] = field(default_factory=set)
    """A sentence on each thing that may have been read otherwise than it was meant."""
    _outcomes: list[pl.DataFrame] = field(default_factory=list)
    _sample: pl.DataFrame = field(default_factory=pl.DataFrame)
    _random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def add(self, chunk: Chunk, typed: pl.DataFrame) -> None:
        self.columns.update(dict.fromkeys(own_columns(chunk.rows)))
        good = pl.col(REASON).is_null()
        label = pl.col(LABEL) if LABEL in typed.columns else pl.lit(None, pl.Float32)
        marked = pl.concat([typed.select(*MARKS, label.alias("label")), chunk.broken], how="diagonal")
        # Totals are listed with the bad rows, but say nothing against their file.
        self._outcomes.append(marked.select("label", good=good))
        for line, reason in marked.filter(~good).select(LINE, REASON).bottom_k(1, by=LINE).rows():
            self.first_fault = self.first_fault or f"line {line:,}: {reason}"
        marked = pl.concat([marked, chunk.totals], how="diagonal")
        self.rows += marked.height
        self.last_line = max([self.last_line, *marked[LINE].top_k(1)])
        self.last_broken_line = chunk.broken[LINE][-1] if chunk.broken.height else self.last_broken_line
        bad = marked.select(LINE, REASON, TEXT).filter(~good).sort(LINE)
        self.bad += bad.height
        kept = bad.head(KEPT_BAD_ROWS - self.bad_rows.height)
        if kept.height:
            # Through Python, so that the kept text does not hold its whole block in memory.
            rows = kept.with_columns(pl.col(TEXT).str.head(_KEPT_CHARACTERS)).rows()
            self.bad_rows.vstack(pl.DataFrame(rows, self.bad_rows.schema, orient="row"), in_place=True)
        self._draw_from(typed.filter(good) if bad.height else typed)

    def _draw_from(self, rows: pl.DataFrame) -> None:
        """Keeping the rows with the smallest random draws gives a uniform sample of a stream."""
        drawn = rows.select(
            *(name for name in (LABEL, WEIGHT, SHOWN) if name in rows.columns),
            *(_measured(name, kind) for name, kind in self.roles.fields),
            pl.Series(_DRAW, self._random.random(rows.height)),
        )
        if self._sample.height == SAMPLE_ROWS:
            drawn = drawn.filter(pl.col(_DRAW) < self._sample[_DRAW][-1])
        self._sample = pl.concat([self._sample, drawn], how="diagonal").sort(_DRAW).head(SAMPLE_ROWS)

    @property
    def outcomes(self) -> pl.DataFrame:
        """Whether each row is good, and its label."""
        return pl.concat([pl.DataFrame(schema={"label": pl.Float32, "good": pl.Boolean}), *self._outcomes])

    @property
    def clicks(self) -> float:
        """How many good rows have a click."""
        return float((self.outcomes.filter("good")["label"] > 0).sum())

    @property
    def sample(self) -> pl.DataFrame:
        """A sample of the good rows, in which a field that is not numeric is either 1 or missing."""
        return self._sample.drop(_DRAW, strict=False)


def _measured(name: str, kind: str) -> pl.Expr:
    cell = cells.column(name)
    return cell if kind == "numeric" else pl.when(cell.is_not_null()).then(pl.lit(1, pl.Int8)).alias(name)

"""Reads the cells of a column of labels."""

from collections.abc import Collection, Mapping

import polars as pl

from clickgate.config.schema import Schema
from clickgate.config.source import Source
from clickgate.ingestion.values import cells, numbers
from clickgate.ingestion.values.chunks import folded
from clickgate.objectives import Objective, objectives_of

LABELS = {
    **dict.fromkeys(("1", "+1", "true", "t", "yes", "y"), 1),
    **dict.fromkeys(("0", "false", "f", "no", "n"), 0),
    "-1": -1,
}
USUAL_SPELLINGS = "0/1, -1/1, true/false, yes/no, or one of source.labels"
EMPTY_LABEL = """to take an empty label as no click, set source.labels to {"": 0}"""


def binary_label(cell: pl.Expr, further: Mapping[str, int]) -> pl.Expr:
    """1, 0 or -1 for each text that spells a label, else null. `further` are `source.labels`."""
    spellings = LABELS | {word.lower(): label for word, label in further.items()}
    spelled = cells.text(cell, [word for word in cells.MISSING if word.lower() not in spellings])
    spelled = spelled.fill_null("").str.to_lowercase().str.replace(r"(\d)[.,]0+(e\+0+)?$", "${1}")
    return spelled.replace_strict(spellings, default=None, return_dtype=pl.Int8)


def column_of(objective: Objective, names: Collection[str]) -> str | None:
    """The column that holds a further objective's labels. As in any header, its case does not matter."""
    if objective.name in names:
        return objective.name
    return next((name for name in names if folded(name) == folded(objective.name)), None)


def further_label(objective: Objective, cell: pl.Expr, source: Source) -> pl.Expr:
    """A further objective's label from its text. It is null where the text is empty or is no label."""
    if not objective.task.predicts_clicks:
        number = cells.number(numbers.with_point(cell) if source.decimal == "," else cell, pl.String()).cast(
            pl.Float32
        )
        return pl.when(number.is_finite()).then(number)
    label = binary_label(cell, source.labels)
    # Beside zeros, -1 means "unknown". Without them it means that nothing happened.
    return pl.when((label >= 0) | ~(label == 0).any()).then(label.clip(0, 1)).cast(pl.Float32)


def unreadable(objective: Objective, texts: pl.Series, source: Source) -> pl.Series:
    """Marks the cells that are neither empty nor a label."""
    cell = pl.first()
    label = (
        binary_label(cell, source.labels)
        if objective.task.predicts_clicks
        else further_label(objective, cell, source)
    )
    return (
        texts.to_frame().select(label.is_null() & cells.text(cell, cells.NO_NUMBER).is_not_null()).to_series()
    )


def with_further_labels(rows: pl.LazyFrame, schema: Schema, source: Source) -> pl.LazyFrame:
    """Add each further objective's label and maturity to the rows of one file or partition.

    They are stored as text under their own names, like any column without a role. So an objective can be
    added for rows that are stored already.
    """
    names = rows.collect_schema().names()
    for objective in objectives_of(schema).further:
        name = column_of(objective, names)
        label = further_label(objective, cells.column(name), source) if name else pl.lit(None, pl.Float32)
        rows = rows.with_columns(label.alias(objective.column))
        label = pl.col(objective.column)
        known = label.is_not_null().cast(pl.Float32)
        if objective.after and objective.after.column in rows.collect_schema():
            # A row without a click cannot have converted, whatever its cell says. It must count only as far
            # as the clicked rows are known, or unlabelled traffic would seem never to convert.
            clicked = pl.col(objective.after.column)
            label = pl.when(clicked == 0).then(0).otherwise(label)
            share = known.filter(clicked > 0).mean().fill_null(known.mean())
            known = pl.when(clicked == 0).then(share).otherwise(known)
        rows = rows.with_columns(label.alias(objective.column), known.alias(objective.maturity))
    return rows

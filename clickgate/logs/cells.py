"""The one meaning of a cell. Logs, files to score and requests all pass through these rules.

numeric       Float64; anything not finite is missing
categorical   String; 7, "7" and 7.0 are one category, while "007" stays as it is
multi         List(String) of such categories; a cell without any is missing
sparse        List(Struct(name, value))
"""

from collections.abc import Mapping, Sequence

import polars as pl

from clickgate.config.schema import Field, Kind, Schema

MISSING = ("", "NULL", "null", "Null", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "\\N")
TIME_TYPE = pl.Datetime("us", "UTC")
TYPES: dict[Kind, pl.DataType] = {
    "numeric": pl.Float64(),
    "categorical": pl.String(),
    "multi": pl.List(pl.String),
    "sparse": pl.List(pl.Struct({"name": pl.String, "value": pl.Float32})),
}


def text(cell: pl.Expr) -> pl.Expr:
    stripped = cell.cast(pl.String).str.strip_chars()
    return pl.when(stripped.is_in(MISSING).not_()).then(stripped)


def category(cell: pl.Expr) -> pl.Expr:
    return text(cell).str.replace(r"^(-?\d+)\.0+$", "${1}")


def number(cell: pl.Expr, found: pl.DataType) -> pl.Expr:
    value = (text(cell) if found == pl.String else cell).cast(pl.Float64, strict=False)
    return pl.when(value.is_finite()).then(value)


def categories(cell: pl.Expr, found: pl.DataType, separator: str) -> pl.Expr:
    values = cell if isinstance(found, pl.List) else text(cell).str.split(separator)
    kept = values.list.eval(category(pl.element())).list.drop_nulls()
    return pl.when(kept.list.len() > 0).then(kept)


def conform(
    found: Mapping[str, pl.DataType], fields: Sequence[Field], schema: Schema, *, stored: bool = False
) -> list[pl.Expr]:
    """One expression a field, reading it from a frame whose columns are `found`. An absent one is missing.

    With `stored`, a column that already has its field's type is trusted as it is.
    """
    separator = schema.columns.multi_separator
    return [_read(field, found.get(field.name), separator, stored).alias(field.name) for field in fields]


def column(name: str) -> pl.Expr:
    """The column of exactly this name: `pl.col` would read `*` and `^...$` as patterns."""
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        return pl.col(f"^{pl.escape_regex(name)}$")
    return pl.col(name)


def _read(field: Field, found: pl.DataType | None, separator: str, stored: bool) -> pl.Expr:
    if found is None or found == pl.Null:
        return pl.repeat(None, pl.len(), dtype=TYPES[field.kind])
    cell = column(field.name)
    if field.kind == "sparse" or (stored and found == TYPES[field.kind]):
        return cell.cast(TYPES[field.kind])
    if field.kind == "multi":
        return categories(cell, found, separator)
    if isinstance(found, pl.List):
        cell, found = cell.cast(TYPES["multi"]).list.join(separator), pl.String()
    return number(cell, found) if field.kind == "numeric" else category(cell)

"""Defines what a cell means. Logs, files to score and requests all pass through these rules.

numeric       Float64, spelled as `numerals` allows; a dash and anything not finite are missing
categorical   String; 7, "7" and 7.0 are one category, as are true and "True", while "007" stays as it is
multi         List(String) of such categories, between separators or in brackets; none at all is missing
vector        List(Float32); as text, numbers between commas, or else between spaces, bars or semicolons
sparse        List(Struct(name, value)); as text, `name:value` pairs between spaces, and a bare name is 1
"""

from collections.abc import Mapping, Sequence

import polars as pl

from clickgate.config.schema import MISSING as MISSING_WORDS
from clickgate.config.schema import Field, Kind, Schema
from clickgate.ingestion.values import numerals

MISSING = ("", *MISSING_WORDS)
NO_NUMBER = (*MISSING, *numerals.DASHES)
BOOLEANS = ("True", "TRUE", "False", "FALSE")
"""pandas and spreadsheets write these for what JSON and Parquet call true and false."""
BRACKETED = r"""^(?:\[[^\[\]]*\]|\{[^{}]*\}|\[['"].*['"]\])$"""
"""Matches a list as Python, NumPy, JSON, DuckDB, Athena and PostgreSQL write one."""
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,\s][^,]*"""
TIME_TYPE = pl.Datetime("us", "UTC")
TYPES: dict[Kind, pl.DataType] = {
    "numeric": pl.Float64(),
    "categorical": pl.String(),
    "multi": pl.List(pl.String),
    "vector": pl.List(pl.Float32),
    "sparse": pl.List(pl.Struct({"name": pl.String, "value": pl.Float32})),
}


def text(cell: pl.Expr, missing: Sequence[str] = MISSING) -> pl.Expr:
    stripped = cell.cast(pl.String).str.strip_chars()
    return pl.when(stripped.is_in(["", *missing]).not_()).then(stripped)


def category(cell: pl.Expr, missing: Sequence[str] = MISSING) -> pl.Expr:
    value = text(cell, missing)
    # The pattern is slow, and skips the values that the mask has made null.
    whole = pl.when(value.str.contains(".0", literal=True)).then(value).str.replace(r"^(-?\d+)\.0+$", "${1}")
    boolean = pl.when(value.is_in(BOOLEANS)).then(value).str.to_lowercase()
    return pl.coalesce(whole, boolean, value)


def plain_categories(columns: Sequence[pl.Series], missing: Sequence[str]) -> set[str]:
    """The names of the columns that `category` would surely leave unchanged. It costs a tenth as much."""
    respelled = pl.DataFrame(columns).select(pl.col(pl.String).is_in(["", *missing, *BOOLEANS]).any())
    others = {own.name for own in respelled if not own.item()}
    return {
        name
        for name, letters in all_letters([own for own in columns if own.name in others]).items()
        if letters.isascii() and not any(letter in letters for letter in ". \t\n\r\v\f[{")
    }


def are_categories(values: pl.Series, missing: Sequence[str]) -> bool:
    """True if no cell needs cleaning. False may be a false alarm, so the caller then takes the slow path."""
    return bool(plain_categories([values], missing))


def all_letters(columns: Sequence[pl.Series]) -> dict[str, str]:
    """Each column of text as one string, which is far faster to search than its cells."""
    return {own.name: own.item() for own in pl.DataFrame(columns).select(pl.col(pl.String).str.join(""))}


def number(cell: pl.Expr, found: pl.DataType) -> pl.Expr:
    value = (text(cell) if found == pl.String else cell).cast(pl.Float64, strict=False)
    if found == pl.String:
        value = value.fill_null(numerals.value(pl.when(value.is_null()).then(text(cell)), "."))
    return pl.when(value.is_finite()).then(value)


def split(cell: pl.Expr, separator: str, missing: Sequence[str] = MISSING, brackets: bool = True) -> pl.Expr:
    value, item = text(cell, missing), pl.element()
    if not brackets:
        return value.str.split(separator)
    is_bracketed = value.str.contains(BRACKETED) & ~value.str.contains('":', literal=True)
    inside = pl.when(is_bracketed).then(value).str.slice(1).str.head(-1)
    # NumPy parts numbers by spaces alone.
    spaced = pl.when(inside.str.contains(r"^[\d\s.eE+-]*$")).then(inside).str.extract_all(r"\S+")
    from_json = pl.when(item.str.starts_with('"')).then(item).str.json_path_match("$")
    from_python = item.str.extract(r"""^['"](.*)['"]$""").str.replace_all(r"\\(.)", "${1}")
    items = inside.str.extract_all(_ITEM).list.eval(pl.coalesce(from_json, from_python, item))
    return pl.coalesce(spaced, items, value.str.split(separator))


def tokens(cell: pl.Expr) -> pl.Expr:
    return text(cell).str.extract_all(r"\S+")


def categories(
    cell: pl.Expr, found: pl.DataType, separator: str, missing: Sequence[str], brackets: bool
) -> pl.Expr:
    values = cell if isinstance(found, pl.List) else split(cell, separator, missing, brackets)
    kept = values.list.eval(category(pl.element(), missing)).list.drop_nulls()
    return pl.when(kept.list.len() > 0).then(kept)


def components(cell: pl.Expr, found: pl.DataType) -> pl.Expr:
    """A vector's numbers. One that is no finite number is null here, and `conform` makes the cell missing."""
    if isinstance(found, pl.Array):
        cell = cell.arr.to_list()
    elif not isinstance(found, pl.List):
        bare = text(text(cell).str.strip_chars("[]{}()"))
        spaced = pl.when(bare.str.contains(",", literal=True)).then(bare)
        cell = spaced.otherwise(bare.str.replace_all(r"[\s|;]+", ",")).str.split(",")
        cell = cell.list.eval(pl.element().str.strip_chars())
    values = cell.cast(TYPES["vector"], strict=False)
    return pl.when(values.list.len() > 0).then(
        values.list.eval(pl.when(pl.element().is_finite()).then(pl.element()))
    )


def has_gap(values: pl.Expr) -> pl.Expr:
    return values.list.drop_nulls().list.len() < values.list.len()


def pairs(cell: pl.Expr, found: pl.DataType) -> pl.Expr:
    """A cell's name:value pairs. A value that is no finite number is null, and `conform` drops its pair."""
    if isinstance(found, pl.List) and isinstance(found.inner, pl.Struct):
        return cell.cast(TYPES["sparse"])
    listed = cell.cast(TYPES["multi"]) if isinstance(found, pl.List) else tokens(cell)
    token = pl.element()
    name = token.str.replace(r":[^:]*$", "")
    spelled = token.str.slice(name.str.len_chars() + 1).cast(pl.Float32, strict=False)
    value = pl.when(name == token).then(pl.lit(1, pl.Float32)).when(spelled.is_finite()).then(spelled)
    return listed.list.eval(pl.struct(name.alias("name"), value.alias("value")))


def conform(
    found: Mapping[str, pl.DataType], fields: Sequence[Field], schema: Schema, *, stored: bool = False
) -> list[pl.Expr]:
    """One expression a field, reading it from a frame whose columns are `found`. An absent one is missing.

    With `stored`, a column that already has its field's type is trusted as it is.
    """
    return [_read(field, found.get(field.name), schema, stored).alias(field.name) for field in fields]


def single(values: pl.Series) -> pl.Series:
    """Join lists into text. One JSON array turns its whole column into lists, yet only its row is wrong."""
    return values.list.join(" | ") if isinstance(values.dtype, pl.List) else values


def column(name: str) -> pl.Expr:
    """The column of exactly this name: `pl.col` would read `*` and `^...$` as patterns."""
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        return pl.col(f"^{pl.escape_regex(name)}$")
    return pl.col(name)


def _read(field: Field, found: pl.DataType | None, schema: Schema, stored: bool) -> pl.Expr:
    columns = schema.columns
    if found is None or found == pl.Null:
        return pl.repeat(None, pl.len(), dtype=TYPES[field.kind])
    cell, separator = column(field.name), columns.separator_of(field.name)
    if found == TYPES[field.kind] and (stored or field.kind == "sparse"):
        return cell
    if field.kind == "sparse":
        return pairs(cell, found).list.filter(pl.element().struct.field("value").is_not_null())
    if field.kind == "vector":
        return pl.when(~has_gap(values := components(cell, found))).then(values)
    if field.kind == "multi":
        return categories(cell, found, separator, columns.missing, brackets=schema.cell_rules > 1)
    if isinstance(found, pl.List):
        cell, found = cell.cast(TYPES["multi"]).list.join(separator), pl.String()
    if field.kind == "numeric":
        return number(cell, found)
    is_spelled = found.is_integer() or found == pl.Boolean
    return text(cell, columns.missing) if is_spelled else category(cell, columns.missing)

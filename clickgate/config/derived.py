"""Checks the SQL under `derived`, and works out what each expression reads.

sqlglot finds an expression's columns and its parts. Polars, which will evaluate it, is tried on made-up rows.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from graphlib import CycleError, TopologicalSorter
from typing import Any

import polars as pl
import sqlglot
from sqlglot import exp

from clickgate.config.derived_limits import LimitError, Limits
from clickgate.config.schema import RESERVED, Columns, Derived, Field, Kind

_MOST_UNLISTED = 8
_OTHER_ROWS = "it would read other rows; for sums over an entity's past, use the entity's `counts`"
_CHANGING = "it would give another value each time; for the time of the row, read the time column"
_REFUSED_PARTS: dict[tuple[type, ...], str] = {
    (exp.Query, exp.Table, exp.Values): "it would read a table or a file",
    (exp.AggFunc, exp.Window, exp.Explode, exp.Unnest): _OTHER_ROWS,
    (exp.Star, exp.Columns, exp.Alias, exp.Block): "write one value, and name each column that it reads",
    (exp.Rand, exp.Uuid, exp.CurrentDate, exp.CurrentTime, exp.CurrentTimestamp): _CHANGING,
    (exp.Localtime, exp.Localtimestamp): _CHANGING,
}
_DIGITS = (9, 10, 200)
"""Made-up values that sort differently as numbers and as text, which shows how an expression reads them."""
_FAULTS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


class _ExpressionError(ValueError):
    """Why an expression cannot be used."""


def resolve(
    written: Mapping[str, str], columns: Columns, kinds: Mapping[str, Kind], objectives: Collection[str] = ()
) -> dict[str, Derived]:
    """Check the expressions, and return each after those that it reads.

    `kinds` holds the kind of every listed column and feature.
    """
    found: dict[str, Derived] = {}
    kinds, reads, name = dict(kinds), {}, ""
    clock = {columns.time, *({"time"} - {*kinds, *written})} if columns.time else set()
    limits, trees = Limits(kinds), {}
    try:
        for name, sql in written.items():
            trees[name] = _parsed(sql, limits)
            reads[name] = _columns_in(trees[name])
            _require_readable(reads[name], columns, kinds, objectives)
        in_order = [name for name in TopologicalSorter(reads).static_order() if name in written]
        for name in in_order:
            limits.admit(name, trees[name], reads[name])
        for name in in_order:
            draft = Derived(
                sql=written[name],
                reads=tuple(read for read in reads[name] if read not in clock),
                time=tuple(read for read in reads[name] if read in clock),
            )
            unlisted = _unlisted(name, found | {name: draft}, kinds)
            kinds |= dict(unlisted)
            ever = {*unlisted, *(field for earlier in found.values() for field in earlier.unlisted)}
            own = sorted(field for field in ever if field.name in draft.reads)
            found[name] = draft.model_copy(update={"unlisted": tuple(own)})
    except CycleError as cycle:
        circle = cycle.args[1]
        raise ValueError(
            f"derived.{circle[0]}: it reads itself ({' → '.join(circle)}); give it a name that no column has"
        ) from None
    except (_ExpressionError, LimitError) as error:
        raise ValueError(f"derived.{name}: {error}") from None
    return found


def _parsed(sql: str, limits: Limits) -> exp.Expr:
    try:
        return limits.parse(sql)
    except sqlglot.errors.SqlglotError as error:
        detail = getattr(error, "errors", None)
        near = f" near {detail[0]['highlight']!r}" if detail else ""
        raise _ExpressionError(f"{sql[:200]!r} is not a SQL expression{near}") from None


def _columns_in(tree: exp.Expr) -> list[str]:
    for part in tree.walk():
        for classes, why in _REFUSED_PARTS.items():
            if isinstance(part, classes):
                raise _ExpressionError(f"{part.sql('duckdb')[:60]} cannot be used: {why}")
        if isinstance(part, exp.Anonymous):
            _require_one_row(part)
        if isinstance(part, exp.Column) and part.table:
            raise _ExpressionError(f'put a name with a dot in double quotes: "{part.table}.{part.name}"')
    return list(dict.fromkeys(column.name for column in tree.find_all(exp.Column)))


def _require_one_row(call: exp.Anonymous) -> None:
    """Refuse a function that sqlglot does not know, if Polars says that it reads other rows."""
    if call.name.lower() == "now":
        raise _ExpressionError(f"now() cannot be used: {_CHANGING}")
    arguments = (one.sql("duckdb") if isinstance(one, exp.Literal) else "x" for one in call.expressions)
    with suppress(*_FAULTS):
        if not pl.sql_expr(f"{call.name}({', '.join(arguments)})").meta.is_row_separable():
            raise _ExpressionError(f"{call.name} cannot be used: {_OTHER_ROWS}")


def _require_readable(
    names: list[str], columns: Columns, kinds: Mapping[str, Kind], objectives: Collection[str]
) -> None:
    later = columns.label, columns.impressions, columns.weight, *objectives
    outcomes = {name.casefold() for name in later if name}
    for name in names:
        if name in RESERVED or (name.casefold() in outcomes and name not in kinds):
            raise _ExpressionError(f"it cannot read {name!r}, which is not known until after the impression")
        if name == columns.position:
            raise _ExpressionError(f"it cannot read {name!r}: the service holds the position at one value")
        if name == columns.id and name not in kinds:
            raise _ExpressionError(f"it cannot read {name!r}, which is the row's id")
        if kinds.get(name) == "sparse":
            raise _ExpressionError(f"it cannot read the sparse column {name!r}")


def _unlisted(name: str, derived: Mapping[str, Derived], kinds: Mapping[str, Kind]) -> tuple[Field, ...]:
    """Give a kind to each unlisted column that it reads: text, unless only a number works."""
    unknown = [read for read in derived[name].reads if read not in kinds and read not in derived]
    if len(unknown) > _MOST_UNLISTED:
        raise _ExpressionError(f"it reads more than {_MOST_UNLISTED} columns that are not listed; divide it")
    readings, problems = [], []
    for reading in _readings(unknown):
        try:
            _require_suitable(_evaluate(name, derived, {**kinds, **dict(reading)}, odd=True), kinds.get(name))
            readings.append(reading)
        except (*_FAULTS, _ExpressionError) as error:
            problems.append(str(error).partition("\n")[0])
    if not readings:
        texts = [read for read in derived[name].reads if kinds.get(read) == "categorical"]
        hints = [f"Categories are text: to compute with one, write try_cast({t} as double)" for t in texts]
        raise _ExpressionError(". ".join([problems[-1], *hints[:1]]))
    results = [_evaluate(name, derived, {**kinds, **dict(one)}, odd=False).to_list() for one in readings]
    for reading, result in zip(readings, results, strict=True):
        if _as_text(result) != _as_text(results[0]):
            either = next(field.name for field in reading if field not in readings[0])
            raise _ExpressionError(
                f"{either!r} could be a number or text; write {either}::double or {either}::text"
            )
    return readings[0]


def _readings(names: list[str]) -> Iterator[tuple[Field, ...]]:
    """Every way to read the columns as numbers or as text, those with the fewest numbers first."""
    for count in range(len(names) + 1):
        for numbers in itertools.combinations(names, count):
            yield tuple(Field(name, "numeric" if name in numbers else "categorical") for name in names)


def _evaluate(
    name: str, derived: Mapping[str, Derived], kinds: Mapping[str, Kind], *, odd: bool
) -> pl.Series:
    """Evaluate an expression on made-up rows. With `odd`, they hold letters and fractions too."""
    needed = Derived.needed(derived, [name])
    reads = dict.fromkeys(read for one in needed.values() for read in one.reads if read not in derived)
    cells: dict[str, list[Any]] = {
        time: [datetime(2026, 1, day, day, tzinfo=UTC) for day in (1, 2, 3, 4)]
        for one in needed.values()
        for time in one.time
    }
    for place, read in enumerate(reads):
        numbers: list[Any] = [*_DIGITS[place % 3 :], *_DIGITS[: place % 3], 0.5 if odd else 1]
        texts = [*map(str, numbers[:3]), "x" if odd else "1"]
        cells[read] = {
            "numeric": list(map(float, numbers)) if odd else numbers,
            "categorical": texts,
            "multi": [[text] for text in texts],
            "vector": [[float(number)] for number in numbers],
        }[kinds[read]]
    rows = pl.DataFrame(cells or {RESERVED[0]: [*range(4)]}).lazy()
    return rows.sql(Derived.query(needed)).collect()[name]


def _require_suitable(values: pl.Series, kind: Kind | None) -> None:
    found = values.dtype
    suits = {
        None: True,
        "numeric": found.is_numeric() or found == pl.Boolean,
        "categorical": not found.is_nested() and found not in (pl.Duration, pl.Binary),
        "multi": found in (pl.String, pl.List),
        "vector": found in (pl.List, pl.Array),
    }
    if not suits.get(kind):
        raise _ExpressionError(f"it gives {found}, which cannot be a {kind} field")


def _as_text(values: list[Any]) -> list[str]:
    return [str(value).removesuffix(".0") for value in values]

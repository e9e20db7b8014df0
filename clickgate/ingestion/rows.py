"""Gives a chunk's cells their types. A row with a cell that cannot have its type gets a reason instead."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, RESERVED, TIME, WEIGHT, Field, Kind, Schema
from clickgate.config.source import Source
from clickgate.ingestion.aggregated import aggregates, totals
from clickgate.ingestion.values import cells, limits, numbers, times
from clickgate.ingestion.values import labels as spellings
from clickgate.ingestion.values.chunks import LINE, REASON, TEXT, Chunk, Reader, Request, folded, own_columns
from clickgate.objectives import Objective, objectives_of
from clickgate.storage import partitions

ROUNDED_ID = r"^\d[.,]\d+[eE]\+\d\d$"
"""A spreadsheet rounds many ids to one 1.00497E+19, and their rows would pass for duplicates."""
_SHOWN_CHARACTERS = 40

Problem = tuple[pl.Series, str, str]
"""A problem is a mask of the rows that have it, their column, and what is wrong with the value."""


@dataclass(frozen=True)
class Roles:
    """Says which column of one kind of file is the label, the time and so on, and which are fields."""

    fields: tuple[Field, ...]
    label: str | None = None
    time: str | None = None
    id: str | None = None
    weight: str | None = None
    impressions: str | None = None
    keys: tuple[str, ...] = ()
    """The keys of a side table, which no row may leave empty."""

    objectives: tuple[Objective, ...] = ()
    """The further objectives whose labels the file may hold."""

    @classmethod
    def of_kind(cls, config: Config, kind: str, found: Collection[str] = ()) -> "Roles":
        """For the files that feed partitions of `kind`. The table of an undeclared entity has no roles."""
        schema = config.log_schema
        if kind == partitions.LOG:
            return cls.of_log(schema)
        if kind == partitions.IMPRESSIONS:
            return replace(cls.of_log(schema), label=None)
        if kind == partitions.FEEDBACK:
            return cls.of_events(config, found)
        for objective in objectives_of(schema).further:
            if kind == partitions.events(objective.name):
                return cls.of_events(config, found, objective)
        entity = next((name for name in schema.entities if partitions.side_table(name) == kind), None)
        return cls.of_side_table(schema, entity) if entity else cls(())

    @classmethod
    def of_log(cls, schema: Schema) -> "Roles":
        columns = schema.columns
        return cls(
            schema.log_fields,
            columns.label,
            columns.time,
            columns.id,
            columns.weight,
            columns.impressions,
            objectives=objectives_of(schema).further,
        )

    @classmethod
    def of_side_table(cls, schema: Schema, name: str) -> "Roles":
        entity = schema.entities[name]
        keys = (Field(key, "categorical") for key in entity.keys)
        return cls((*keys, *entity.fields), time=entity.time, keys=entity.keys)

    @classmethod
    def of_events(cls, config: Config, found: Collection[str], objective: Objective | None = None) -> "Roles":
        """For a file of clicks, or of an `objective`'s events. It may use the log's names, or usual ones."""
        spellings = {folded(name): name for name in found}

        def first(*names: str | None) -> str | None:
            return next((spellings[folded(n)] for n in names if n and folded(n) in spellings), None)

        columns, clicks = config.columns, config.clicks
        usual_id = first(columns.id, "impression_id", "id", ID) or columns.id or "impression_id"
        if objective:
            time = first(f"{objective.name}_time", "event_time", columns.time, "time", "timestamp")
            return cls((), id=first(clicks.id) or usual_id, time=time or "time", objectives=(objective,))
        usual_time = first("click_time", columns.time, "time", "timestamp")
        return cls(
            fields=(),
            id=first(clicks.id) or clicks.id or usual_id,
            time=first(clicks.time) or clicks.time or usual_time,
            label=first("clicked", columns.label, "click"),
        )

    @property
    def required(self) -> list[str]:
        """The columns in which every row needs a value."""
        return list(filter(None, (self.label, self.time, self.id, self.weight, self.impressions, *self.keys)))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.required, *(field.name for field in self.fields)]))


def read_cells(read: Reader, config: Config, kind: str, warn: Callable[[str], None]) -> Iterator[Chunk]:
    """Read a source that feeds partitions of `kind`, with any totals of a report set apart."""
    roles, settings = Roles.of_kind(config, kind), config.source
    if kind not in (partitions.LOG, partitions.IMPRESSIONS):
        settings = without_log_layout(settings)
    request = Request(settings, roles.names, sparse=config.columns.sparse, warn=warn)
    return totals.set_apart(partial(read, request), roles.label, roles.impressions, settings.decimal)


def without_log_layout(settings: Source) -> Source:
    """The settings for clicks and side tables, to which a log's header, format and separator do not apply."""
    return settings.model_copy(update={"header": None, "format": None, "separator": None})


class RowTyper:
    """Types one file's chunks, holding it to the decimal mark, date order and labels that it began with."""

    def __init__(
        self, roles: Roles, config: Config, schema: Schema, warn: Callable[[str], None] = lambda _: None
    ) -> None:
        self._roles, self._config, self._schema, self._warn = roles, config, schema, warn
        self._source, self._objective = config.source, objectives_of(schema).main
        self._decimal: str | None = config.source.decimal
        self._non_click: int | None = None
        self._keys = {schema.columns.user, schema.columns.item}
        self._keys.update(*(entity.keys for entity in schema.entities.values()))

    def __call__(self, chunk: pl.DataFrame) -> pl.DataFrame:
        """Return each row's line, text and reason, its reserved columns, its fields, and the rest as text."""
        roles = self._roles
        others = [name for name in own_columns(chunk) if name not in roles.names]
        if self._decimal is None:
            quantities = [name for name, kind in roles.fields if kind == "numeric"]
            quantities += filter(None, (roles.label, roles.weight, roles.impressions))
            counts = list(filter(None, (roles.impressions, roles.impressions and roles.label)))
            self._decimal = numbers.decimal_mark(chunk, quantities, counts, others)
        problems: list[Problem] = []
        columns = [*self._reserved(chunk, problems), *self._fields(chunk, problems)]
        typed = chunk.select(LINE, TEXT, *(_as_text(name, chunk.schema[name]) for name in others))
        problems += self._unreadable_labels(typed)
        typed = pl.DataFrame(columns).hstack(typed).with_columns(_reasons(chunk, problems))
        return typed if roles.label is None else self._weighted(typed)

    def _reserved(self, chunk: pl.DataFrame, problems: list[Problem]) -> Iterator[pl.Series]:
        roles = self._roles
        if roles.id in chunk.columns:
            ids = chunk[roles.id]
            if not cells.are_categories(ids, cells.MISSING):
                ids = _flat(ids).to_frame().select(cells.category(pl.first())).to_series()
            problems.append((ids.is_null(), roles.id, "is no id"))
            problems.append(_rounded_ids(ids.alias(roles.id)))
            yield ids.alias(ID)
        if roles.time in chunk.columns:
            given = cells.single(chunk[roles.time])
            source = self._source = times.settled(given, chunk[LINE], self._source)
            found = times.parse(given, source)
            expected = source.time_format or "ISO 8601 or epoch; for other forms set source.time_format"
            problems.append((found.is_null(), roles.time, f"is not one definite time ({expected})"))
            yield found.alias(TIME)
        if roles.label in chunk.columns and roles.impressions in chunk.columns:
            yield from self._counts(chunk[roles.label], chunk[roles.impressions], problems)
        elif roles.label in chunk.columns:
            yield self._labels(chunk[roles.label], problems).alias(self._objective.column)
        if roles.weight in chunk.columns:
            weights = self._numbers(chunk[roles.weight])[0].cast(pl.Float32)
            usable = (weights.is_finite() & (weights >= 0)).fill_null(False)
            problems.append((~usable, roles.weight, "is not a weight of 0 or more"))
            yield weights.set(~usable, None).alias(WEIGHT)

    def _unreadable_labels(self, texts: pl.DataFrame) -> Iterator[Problem]:
        for objective in self._roles.objectives:
            if name := spellings.column_of(objective, texts.columns):
                wanted = (
                    f"a label ({spellings.USUAL_SPELLINGS})" if objective.task.predicts_clicks else "a number"
                )
                # These cells are stored as text, so only a setting can say that a comma is a decimal mark.
                hint = (
                    ""
                    if objective.task.predicts_clicks or self._source.decimal
                    else " (for decimal commas, set source.decimal)"
                )
                yield (
                    spellings.unreadable(objective, texts[name], self._source),
                    name,
                    f"is not {wanted}{hint}",
                )

    def _counts(self, clicks: pl.Series, shown: pl.Series, problems: list[Problem]) -> Iterator[pl.Series]:
        """The clicks and the impressions of a report's lines."""
        clicked, total = (aggregates.counts(values, self._decimal or ".") for values in (clicks, shown))
        usable = (clicked <= total).fill_null(False)
        problems.append((total.is_null(), shown.name, "is not a count of impressions"))
        problems.append((clicked.is_null(), clicks.name, "is not a count of clicks"))
        problems.append((~usable, clicks.name, "is more clicks than the line has impressions"))
        yield clicked.set(~usable, None).cast(pl.Float32).alias(self._objective.column)
        yield total.set(~usable, None).alias(aggregates.SHOWN)

    def _labels(self, values: pl.Series, problems: list[Problem]) -> pl.Series:
        if not self._objective.task.predicts_clicks:
            targets = self._numbers(values)[0].cast(pl.Float32)
            usable = targets.is_finite().fill_null(False)
            problems.append((~usable, values.name, "is not a number"))
            return targets.set(~usable, None)
        labels = binary_labels(values, self._source.labels)
        zeros, minus_ones = int((labels == 0).sum()), int((labels == -1).sum())
        if self._non_click is None and zeros + minus_ones:
            self._non_click = -1 if minus_ones > zeros else 0
        # Beside zeros, -1 more likely means "unknown" than "no click".
        stray = (labels == (0 if self._non_click else -1)).fill_null(False)
        if labels.has_nulls():
            is_empty = _flat(values).to_frame().select(cells.text(pl.first())).to_series().is_null()
            problems.append(
                (labels.is_null() & is_empty, values.name, f"is not a label; {spellings.EMPTY_LABEL}")
            )
            problems.append((labels.is_null(), values.name, f"is not a label ({spellings.USUAL_SPELLINGS})"))
        problems.append((stray, values.name, "is a third label: the file has both 0 and -1"))
        return labels.clip(0, 1).cast(pl.Float32).set(stray, None)

    def _fields(self, chunk: pl.DataFrame, problems: list[Problem]) -> pl.DataFrame:
        fields = self._roles.fields
        present = [field for field in fields if field.name in chunk.columns]
        ready = chunk.with_columns(self._prepared(chunk[name], kind, problems) for name, kind in present)
        # Most columns of most logs need no respelling, and proving that is far cheaper than the rules.
        singles = [ready[name] for name, kind in present if kind == "categorical"]
        clean = {
            Field(name, "categorical")
            for name in cells.plain_categories(singles, self._schema.columns.missing)
        }
        clean |= {
            field for field in present if field.kind == "multi" and self._is_plain_list(ready[field.name])
        }
        rest = [field for field in fields if field not in clean]
        conformed = ready.with_columns(cells.conform(ready.schema, rest, self._schema))
        typed = pl.DataFrame([conformed[field.name] for field in fields])
        for name, kind in present:
            if kind in ("multi", "vector", "sparse"):
                too_many = typed[name].list.len() > limits.VALUES_PER_CELL
                problems.append((too_many, name, f"is past the limit of {limits.VALUES_PER_CELL:,} values"))
            elif name in self._keys:
                problems.append(_rounded_ids(typed[name]))
            elif kind == "categorical" and (name, kind) not in clean and _rounded_ids(typed[name])[0].any():
                self._warn(
                    f"{name} holds long ids as floating-point numbers, which lose digits and are other "
                    "categories than the same ids as integers; export them as integers or text"
                )
        if chunk[TEXT].has_nulls():  # Parquet, which has a null of its own.
            words = self._schema.columns.missing
            texts = (
                chunk[f.name]
                for f in rest
                if f.kind == "categorical" and chunk.schema.get(f.name) == pl.String
            )
            for column in (column for column in texts if column.is_in(words).any()):
                self._warn(f"{column.name} holds words that were read as missing, by columns.missing")
        problems += ((typed[key].is_null(), key, "is no key") for key in self._roles.keys if key in chunk)
        return typed

    def _prepared(self, values: pl.Series, kind: Kind, problems: list[Problem]) -> pl.Series:
        """Undoes the file's own spelling, and finds what `cells.conform` would turn into missing unseen."""
        name = values.name
        if kind == "numeric":
            parsed, wrong = self._numbers(values)
            problems.append((wrong, name, "is not a number"))
            return parsed.alias(name)
        if kind == "sparse":
            pairs = values.to_frame().select(cells.pairs(cells.column(name), values.dtype)).to_series()
            wrong = pairs.list.eval(pl.element().struct.field("value").is_null()).list.any()
            problems.append((wrong, name, "has a name:value pair whose value is not a number"))
            return pairs.list.filter(pl.element().struct.field("value").is_not_null()).alias(name)
        if kind == "vector":
            vectors = values.to_frame().select(cells.components(cells.column(name), values.dtype).alias(name))
            wrong = vectors.select(cells.has_gap(pl.first())).to_series()
            problems.append((wrong, name, "is not a vector of finite numbers"))
            return vectors.to_series()
        columns = self._schema.columns
        if kind == "multi" and values.dtype == pl.String and not values.is_in(columns.missing).any():
            split = values.str.split(columns.separator_of(name))
            return split if self._is_plain_list(split) else values
        if kind == "categorical" and self._decimal == "," and values.dtype == pl.String:
            return values.to_frame().select(numbers.with_point(pl.first())).to_series()
        return values

    def _is_plain_list(self, values: pl.Series) -> bool:
        if values.dtype != cells.TYPES["multi"]:
            return False
        parts = values.drop_nulls().explode(empty_as_null=True)
        return not parts.has_nulls() and cells.are_categories(parts, self._schema.columns.missing)

    def _numbers(self, values: pl.Series) -> tuple[pl.Series, pl.Series]:
        return numbers.parse(cells.single(values), self._decimal or ".")

    def _weighted(self, typed: pl.DataFrame) -> pl.DataFrame:
        weight = pl.col(WEIGHT).fill_null(1) if WEIGHT in typed.columns else pl.repeat(1.0, pl.len())
        label, task = self._objective.column, self._objective.task
        if label in typed.columns and task.predicts_clicks and aggregates.SHOWN not in typed.columns:
            kept = self._config.clicks.negative_rate
            weight = pl.when(pl.col(label) == 0).then(weight / kept).otherwise(weight)
        return typed.with_columns(weight.cast(pl.Float32).alias(WEIGHT))


def binary_labels(values: pl.Series, further: Mapping[str, int]) -> pl.Series:
    """1, 0 or -1 for each value that spells a label, else null."""
    if values.dtype == pl.String and not further and values.is_in(["0", "1"]).all(ignore_nulls=False):
        return (values == "1").cast(pl.Int8)
    return (
        _flat(cells.single(values)).to_frame().select(spellings.binary_label(pl.first(), further)).to_series()
    )


def _rounded_ids(ids: pl.Series) -> Problem:
    return ids.str.contains(ROUNDED_ID), ids.name, "is an id that was rounded to a floating-point number"


def _flat(values: pl.Series) -> pl.Series:
    return values.to_frame("cell").select(_as_text("cell", values.dtype)).to_series()


def _as_text(name: str, found: pl.DataType) -> pl.Expr:
    cell = cells.column(name)
    if isinstance(found, pl.List):
        cell = cell.cast(cells.TYPES["multi"]).list.join(",")
    return cell.cast(pl.String).alias(f"{name} (log)" if name in RESERVED else name)


def _reasons(chunk: pl.DataFrame, problems: list[Problem]) -> pl.Series:
    """For each row, a sentence on the first of `problems` that it has, or null."""
    reasons = pl.repeat(None, chunk.height, dtype=pl.String, eager=True).alias(REASON)
    for wrong, name, complaint in problems:
        if wrong.any() and len(places := (wrong & reasons.is_null()).arg_true()):
            shown = _flat(chunk[name].gather(places)).fill_null("").str.head(_SHOWN_CHARACTERS)
            reasons = reasons.clone().scatter(places, f"{name}: '" + shown + f"' {complaint}")
    return reasons

"""What the columns of a log mean. A version carries its own copy, so old models keep their inputs."""

from collections import Counter
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

import pydantic
from pydantic import StringConstraints, model_validator

from clickgate.config.values import Duration, Frozen

TaskName = Literal["binary", "regression"]
Kind = Literal["numeric", "categorical", "multi", "vector", "sparse"]
EntityName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]{0,31}$")]
Separator = Annotated[str, StringConstraints(min_length=1)]

# Stored rows carry these beside the log's own columns.
ID, TIME, LABEL, WEIGHT = "_id", "_time", "_label", "_weight"
RESERVED = (ID, TIME, LABEL, WEIGHT)
SCORE = "_score"
"""Where rows have been scored."""
MISSING = ("NULL", "null", "Null", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "\\N")
COUNT_MEASURES = ("impressions", "clicks", "click_rate")


class Field(NamedTuple):
    name: str
    kind: Kind


class _Typed(Frozen):
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    multi: tuple[str, ...] = ()
    """Columns that hold several categories in one cell."""
    vectors: tuple[str, ...] = pydantic.Field((), exclude_if=lambda names: not names)
    """Columns that hold a fixed number of numbers in one cell, such as a pretrained embedding."""

    @property
    def fields(self) -> tuple[Field, ...]:
        return (
            *(Field(name, "numeric") for name in self.numeric),
            *(Field(name, "categorical") for name in self.categorical),
            *(Field(name, "multi") for name in self.multi),
            *(Field(name, "vector") for name in self.vectors),
        )


class Columns(_Typed):
    label: str
    time: str | None = None
    id: str | None = None
    weight: str | None = None
    # A setting that is left out of dumps at its default does not change the identity of existing versions.
    impressions: str | None = pydantic.Field(None, exclude_if=lambda name: name is None)
    """For aggregated rows: the label counts the clicks out of this many impressions."""
    user: str | None = None
    """Groups rows for the gate's bootstrap and keeps a canary sticky."""
    item: str | None = None
    position: str | None = None
    """A field that is trained on, and held fixed when serving."""
    sparse: tuple[str, ...] = ()
    """Columns of name:value pairs, as in libsvm, libffm and Vowpal Wabbit files."""
    multi_separator: Separator | dict[str, Separator] = ","
    """One for all the multi-valued columns, or one for each that does not use a comma."""
    missing: tuple[str, ...] = pydantic.Field(MISSING, exclude_if=lambda words: words == MISSING)
    """The words that, like an empty cell, stand for no category."""

    def separator_of(self, name: str) -> str:
        given = self.multi_separator
        return given if isinstance(given, str) else given.get(name, ",")

    @property
    def fields(self) -> tuple[Field, ...]:
        return (*super().fields, *(Field(name, "sparse") for name in self.sparse))

    @model_validator(mode="after")
    def _position_is_a_field(self) -> Self:
        if self.position is not None and self.position not in (*self.numeric, *self.categorical):
            raise ValueError(f"position {self.position!r} must also be listed under numeric or categorical")
        return self


class Counts(Frozen):
    """Impressions and clicks over a trailing `window`, brought up to date every `step`."""

    window: Duration = timedelta(days=7)
    step: Duration = timedelta(hours=1)

    @model_validator(mode="after")
    def _window_is_whole_steps(self) -> Self:
        if not self.step or not self.window or self.window % self.step:
            raise ValueError("window must be a whole number of steps, and neither may be zero")
        return self


class Entity(_Typed):
    """Something that rows point at by a key. Its fields come from a side table, its counts from the log."""

    key: str
    time: str | None = None
    """The side table's column that says from when a row holds."""
    counts: Counts | None = None


class Schema(Frozen):
    task: TaskName = "binary"
    columns: Columns
    entities: dict[EntityName, Entity] = {}
    click_wait: Duration = timedelta(minutes=30)
    cell_rules: Literal[1, 2] = 1
    """A model reads raw cells as its training rows were read, so that its scores never change.

    Rules 1 took a list's brackets and quotes for part of its values, and a Parquet UUID for raw bytes.
    """

    def count_fields(self, entity: str) -> tuple[Field, ...]:
        if self.entities[entity].counts is None:
            return ()
        return tuple(Field(f"{entity}_{measure}", "numeric") for measure in COUNT_MEASURES)

    @cached_property
    def store_fields(self) -> tuple[Field, ...]:
        """The fields that come from the feature store."""
        return tuple(
            field
            for name, entity in self.entities.items()
            for field in (*entity.fields, *self.count_fields(name))
        )

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        """Every input of the model, in the order that it reads them."""
        return (*self.columns.fields, *self.store_fields)

    @cached_property
    def log_fields(self) -> tuple[Field, ...]:
        """What a log or a request provides: the model's own fields, and keys that are not among them."""
        keys = [self.columns.user, self.columns.item, *(entity.key for entity in self.entities.values())]
        own = {field.name for field in self.columns.fields}
        extra = dict.fromkeys(key for key in keys if key is not None and key not in own)
        return (*self.columns.fields, *(Field(key, "categorical") for key in extra))

    @model_validator(mode="after")
    def _roles_do_not_collide(self) -> Self:
        if not self.fields:
            raise ValueError("columns: list at least one column under numeric, categorical, multi or sparse")
        names = [field.name for field in (*self.log_fields, *self.store_fields)]
        for name, uses in Counter(names).items():
            if uses > 1:
                raise ValueError(f"columns: {name!r} is listed {uses} times; give each column one role")
            if name in RESERVED:
                raise ValueError(f"columns: the name {name!r} is reserved; rename the column")
        if self.columns.label in names:
            raise ValueError(f"columns: the label {self.columns.label!r} cannot also be a field; remove it")
        if self.columns.impressions in (*names, self.columns.label, self.columns.weight or ""):
            raise ValueError(
                f"columns: {self.columns.impressions!r} counts impressions; give it no other role"
            )
        if self.columns.impressions and self.task != "binary":
            raise ValueError("columns.impressions needs a label that counts clicks; set `task: binary`")
        kinds = dict(self.log_fields)
        for name, entity in self.entities.items():
            if kinds[entity.key] != "categorical":
                raise ValueError(f"entities.{name}.key: list {entity.key!r} under columns.categorical")
        return self

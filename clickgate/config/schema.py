"""What the columns of a log mean. A version carries its own copy, so old models keep their inputs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import Annotated, Literal, NamedTuple, Self

import pydantic
from pydantic import StringConstraints, model_validator

from clickgate.config.values import Duration, Frozen, format_duration

TaskName = Literal["binary", "regression"]
Kind = Literal["numeric", "categorical", "multi", "vector", "sparse"]
EntityName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]{0,31}$")]
Separator = Annotated[str, StringConstraints(min_length=1)]

# Stored rows carry these beside the log's own columns.
ID, TIME, LABEL, WEIGHT = "_id", "_time", "_label", "_weight"
RESERVED = (ID, TIME, LABEL, WEIGHT)
SCORE = "_score"
"""The column that holds the scores of rows that have been scored."""
MISSING = ("NULL", "null", "Null", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "\\N")
COUNT_MEASURES = ("impressions", "clicks", "click_rate")


OBJECTIVE_COUNT_MEASURES = ("count", "rate")


class Field(NamedTuple):
    name: str
    kind: Kind


WHERE = Field("_where", "numeric")
"""The derived field that is 1 in the rows which `training.where` picks."""


class _FieldLists(Frozen):
    """Lists a model's fields by their kind."""

    numeric: tuple[str, ...] = ()
    """The fields that hold a quantity."""
    categorical: tuple[str, ...] = ()
    """The fields that hold one category, such as an id or a country."""
    multi: tuple[str, ...] = ()
    """The fields that hold several categories in one cell."""
    histories: dict[str, str] = pydantic.Field({}, exclude_if=lambda lists: not lists)
    """The fields that list earlier values of a categorical field, oldest first, as in `{watched: video_id}`.
    Such a list shares that field's embeddings, and the row's own value attends over it.
    """
    vectors: tuple[str, ...] = pydantic.Field((), exclude_if=lambda names: not names)
    """The fields that hold a fixed number of numbers in one cell, such as a pretrained embedding."""

    @property
    def fields(self) -> tuple[Field, ...]:
        return (
            *(Field(name, "numeric") for name in self.numeric),
            *(Field(name, "categorical") for name in self.categorical),
            *(Field(name, "multi") for name in (*self.multi, *self.histories)),
            *(Field(name, "vector") for name in self.vectors),
        )


class Columns(_FieldLists):
    """The role of each column of the log. A column that is not named here is stored as text, and no model
    reads it.
    """

    label: str
    """The column that holds the click, or the target of a regression."""
    time: str | None = None
    """The column that holds the impression's time. Without one, rows are taken in order, on a synthetic clock
    of one row a second from 2000-01-01.
    """
    id: str | None = None
    """The column that identifies a row. Without one, a row that is delivered again is known by its content.
    """
    weight: str | None = None
    """The column that holds a row's weight in training and in every measure."""
    # A setting that is left out of dumps at its default does not change the identity of existing versions.
    impressions: str | None = pydantic.Field(None, exclude_if=lambda name: name is None)
    """In a report of aggregated rows, the column that counts impressions. The label then counts clicks."""
    user: str | None = None
    """The column that names the user. It groups rows for the gate's intervals, keeps a user with the same
    version during a canary, and gives the slice of new users.
    """
    item: str | None = None
    """The column that names what was shown. It gives the gate's slice of new items."""
    position: str | None = None
    """The field that says where the item was shown. It is trained on, and held at `serving.position` for
    scoring. List it under `numeric` or `categorical` too.
    """
    sparse: tuple[str, ...] = ()
    """The fields that hold name:value pairs, as libsvm, libffm and Vowpal Wabbit files do. Only `fm-ftrl`
    reads them.
    """
    multi_separator: Separator | dict[str, Separator] = ","
    """What separates the values of a multi-valued cell. Give one for all columns, or one for each column that
    does not use a comma, as in `{tags: "|"}`.
    """
    missing: tuple[str, ...] = pydantic.Field(MISSING, exclude_if=lambda words: words == MISSING)
    """The words that stand for no category, as an empty cell does, in files and in requests alike."""

    def separator_of(self, name: str) -> str:
        given = self.multi_separator
        return given if isinstance(given, str) else given.get(name, ",")

    @property
    def fields(self) -> tuple[Field, ...]:
        return (*super().fields, *(Field(name, "sparse") for name in self.sparse))

    @property
    def position_fields(self) -> list[Field]:
        """The field of `position`, or none."""
        return [field for field in self.fields if field.name == self.position]

    @model_validator(mode="after")
    def _position_is_a_field(self) -> Self:
        if self.position is not None and self.position not in (*self.numeric, *self.categorical):
            raise ValueError(f"position {self.position!r} must also be listed under numeric or categorical")
        return self


class FurtherObjective(Frozen):
    """Something else to predict, beside `columns.label`. Its labels come from the log's column of its name,
    from files of events (`ingest --objective NAME`), or through `/feedback`.
    """

    task: TaskName = "binary"
    """`binary` predicts whether it happens, and `regression` a number."""
    after: str | None = None
    """The label, or an objective listed earlier, that it can only follow. It is then predicted given that
    one, as a conversion is given a click.
    """
    wait: Duration | None = None
    """How long after its impression an event counts. By default it is `clicks.wait`. No row waits for it."""


class Counts(Frozen):
    """Gives the entity the fields `NAME_impressions`, `NAME_clicks` and `NAME_click_rate`, which are computed
    from the log over a trailing window.
    """

    window: Duration | tuple[Duration, ...] = timedelta(days=7)
    """The length of the window. A list, such as `[1d, 7d]`, gives `NAME_clicks_1d` and so on for each."""
    step: Duration = timedelta(hours=1)
    """How often the counts are brought up to date. A window must be a whole number of steps."""

    objectives: tuple[str, ...] = pydantic.Field((), exclude_if=lambda names: not names)
    """Further objectives to count. `[is_like]` adds the fields `NAME_is_like_count` and `NAME_is_like_rate`.
    An impression enters them once that objective's wait has passed.
    """

    def fields_by_window(
        self, entity: str, objective: str | None = None
    ) -> dict[timedelta, tuple[Field, ...]]:
        """The fields of each window, for clicks or for a further objective.

        With a list of windows, a name ends in the length: `user_clicks_7d`.
        """
        measures = (
            [f"{objective}_{name}" for name in OBJECTIVE_COUNT_MEASURES] if objective else COUNT_MEASURES
        )
        if isinstance(self.window, timedelta):
            endings = {self.window: ""}
        else:
            endings = {window: f"_{format_duration(window)}" for window in self.window}
        return {
            window: tuple(Field(f"{entity}_{measure}{ending}", "numeric") for measure in measures)
            for window, ending in endings.items()
        }

    @model_validator(mode="after")
    def _windows_are_whole_steps(self) -> Self:
        _require_whole_steps(list(self.fields_by_window("")), self.step)
        return self


class Recent(Frozen):
    """Gives the entity the field `NAME_recent`: what it clicked last, oldest first. It is a history, as those
    under `histories` are, if the model also reads the column that it lists.
    """

    of: str
    """The column whose values are listed, such as the item's id."""
    objective: str | None = pydantic.Field(None, exclude_if=lambda name: name is None)
    """A further objective, such as a like, whose items are listed in place of the clicked ones."""
    last: int = pydantic.Field(20, ge=1, le=1_000)
    """The most values that the list holds."""
    window: Duration = timedelta(days=30)
    """Clicks that are older than this leave the list."""
    step: Duration = timedelta(hours=1)
    """How often the list is brought up to date. The window must be a whole number of steps."""

    @model_validator(mode="after")
    def _window_is_whole_steps(self) -> Self:
        _require_whole_steps([self.window], self.step)
        return self


def _require_whole_steps(windows: list[timedelta], step: timedelta) -> None:
    if not (step and windows and all(windows)) or any(window % step for window in windows):
        raise ValueError("window must be a whole number of steps, and neither may be zero")


class Entity(_FieldLists):
    """Something that rows point at by a key, such as a user or an ad. The fields that it lists come from its
    side table, and its counts and recent clicks from the log.
    """

    key: str | Annotated[tuple[str, ...], pydantic.Field(min_length=1)]
    """The column that names the entity, or a list of such columns. Each is the log's, is derived, or is a
    field of another entity's side table. A row that lacks one of them has no key.
    """
    time: str | None = None
    """The side table's column that says from when a row holds. Without one, the first delivery holds from the
    beginning, and each later one from when it was ingested.
    """
    exports: Literal["whole", "changes"] | None = pydantic.Field(None, exclude_if=lambda said: said is None)
    """What becomes of the keys that a delivery of the side table leaves out. With `whole` they lose their
    values, and with `changes` they keep them. By default a file that could be either is quarantined.
    """
    counts: Counts | None = None
    recent: Recent | None = pydantic.Field(None, exclude_if=lambda recent: recent is None)

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key,) if isinstance(self.key, str) else self.key

    @property
    def reads(self) -> tuple[str, ...]:
        """The columns of a row that its features depend on."""
        return (*self.keys, self.recent.of) if self.recent else self.keys

    def rolling_fields(self, name: str) -> tuple[Field, ...]:
        """The fields that are computed from the log: the entity's counts and its recent clicks."""
        fields: list[Field] = []
        if counts := self.counts:
            for objective in (None, *counts.objectives):
                fields += chain(*counts.fields_by_window(name, objective).values())
        return (*fields, Field(f"{name}_recent", "multi")) if self.recent else tuple(fields)

    @property
    def objectives(self) -> tuple[str, ...]:
        """The further objectives that its counts and its recent list read."""
        listed = self.recent.objective if self.recent else None
        return (*(self.counts.objectives if self.counts else ()), *filter(None, [listed]))


def key_columns(columns: Columns, entities: Mapping[str, Entity]) -> list[str]:
    """The columns that name the user and the item, and those that the entities read."""
    named = columns.user, columns.item, *(name for entity in entities.values() for name in entity.reads)
    return list(dict.fromkeys(filter(None, named)))


class Derived(Frozen):
    """A SQL expression over one row, and what it was found to read."""

    sql: str
    reads: tuple[str, ...]
    time: tuple[str, ...] = ()
    """The names by which the expression reads the row's time."""
    unlisted: tuple[Field, ...] = ()
    """The columns among `reads` that come from the log and have no other role."""

    @staticmethod
    def needed(every: "Mapping[str, Derived]", names: Iterable[str]) -> "dict[str, Derived]":
        """The expressions among `names`, each after the other expressions that it reads."""
        found: dict[str, Derived] = {}
        for name in names:
            if name in every:
                found |= Derived.needed(every, every[name].reads) | {name: every[name]}
        return found

    @staticmethod
    def query(needed: "Mapping[str, Derived]") -> str:
        """A SQL query that adds a column for each expression to the table `self`."""
        table = "self"
        for place, (name, derived) in enumerate(needed.items()):
            quoted = name.replace('"', '""')
            query = f'select *, (\n{derived.sql}\n) as "{quoted}" from {table}'
            table = f"({query}) as step{place}"
        return query


class Schema(Frozen):
    """The fields that a model reads, and how each is made. Each version carries its own copy."""

    task: TaskName = "binary"
    columns: Columns
    entities: dict[EntityName, Entity] = {}
    objectives: dict[str, FurtherObjective] = pydantic.Field({}, exclude_if=lambda named: not named)
    derived: dict[str, Derived] = pydantic.Field({}, exclude_if=lambda derived: not derived)
    click_wait: Duration = timedelta(minutes=30)
    never_negative: bool = pydantic.Field(False, exclude_if=lambda found: not found)
    """True of a regression model that learned no target below zero. It then gives no score below zero."""
    never_negative_objectives: tuple[str, ...] = pydantic.Field((), exclude_if=lambda names: not names)
    """The further objectives of which the same is true."""
    cell_rules: Literal[1, 2] = 1
    """A model reads raw cells as its training rows were read, so that its scores never change.

    Rules 1 took a list's brackets and quotes for part of its values, and a Parquet UUID for raw bytes.
    """

    @pydantic.field_validator("entities")
    @classmethod
    def _without_how_tables_are_delivered(cls, entities: dict[str, Entity]) -> dict[str, Entity]:
        """Drop `exports`. No model depends on it, so setting it must not make stored models out of date."""
        return {name: entity.model_copy(update={"exports": None}) for name, entity in entities.items()}

    @cached_property
    def store_fields(self) -> tuple[Field, ...]:
        """The fields that come from the feature store."""
        return tuple(
            field
            for name, entity in self.entities.items()
            for field in (*entity.fields, *entity.rolling_fields(name))
        )

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        """Every input of the model, in the order that it reads them."""
        return (*self.columns.fields, *self.store_fields)

    @cached_property
    def log_fields(self) -> tuple[Field, ...]:
        """What a log or a request provides: the model's own fields, keys, and what `derived` reads."""
        unlisted = (field for derived in self.derived.values() for field in derived.unlisted)
        own = (field for field in self._fields_and_keys if field.name not in self.derived)
        return (*own, *dict.fromkeys(unlisted))

    @cached_property
    def derived_fields(self) -> tuple[Field, ...]:
        """The derived columns that are fields or keys. Other expressions are only parts of these."""
        return tuple(field for field in self._fields_and_keys if field.name in self.derived)

    @cached_property
    def row_fields(self) -> tuple[Field, ...]:
        """All that a row holds once its features are joined, as in a data set or the prediction log."""
        return (*self.log_fields, *self.derived_fields, *self.store_fields)

    @property
    def sliceable(self) -> list[str]:
        """The columns by which the gate can divide rows."""
        return [name for name, kind in self.row_fields if kind not in ("vector", "sparse")]

    @cached_property
    def rolling_names(self) -> frozenset[str]:
        """The names of the fields that are computed from earlier rows of the log."""
        return frozenset(f.name for name, one in self.entities.items() for f in one.rolling_fields(name))

    @cached_property
    def histories(self) -> dict[str, str]:
        """For each field that is a history, the field whose earlier values it lists."""
        found = dict(self.columns.histories)
        for name, entity in self.entities.items():
            found |= entity.histories
            if entity.recent and Field(entity.recent.of, "categorical") in self.fields:
                found[f"{name}_recent"] = entity.recent.of
        return found

    @property
    def reads_time(self) -> bool:
        """Whether a row's fields depend on its time."""
        return bool(self.store_fields) or any(derived.time for derived in self.derived.values())

    def sources(self, names: Iterable[str]) -> set[str]:
        """`names`, and every column that their values depend on."""
        return {found for name in names for found in (name, *self.sources(self._inputs.get(name, ())))}

    def can_score_rows_of(self, other: "Schema") -> bool:
        """Whether rows that were joined for `other` hold every field as this schema defines it."""
        names = self.sources(field.name for field in self.fields)
        defined_alike = all(self._definitions.get(name) == other._definitions.get(name) for name in names)
        return defined_alike and set(self.fields) <= set(other.row_fields)

    @cached_property
    def _fields_and_keys(self) -> tuple[Field, ...]:
        from_store = {field.name for field in self.store_fields} - {self.columns.user, self.columns.item}
        known = {field.name for field in self.columns.fields} | from_store
        extra = (key for key in key_columns(self.columns, self.entities) if key not in known)
        return (*self.columns.fields, *(Field(key, "categorical") for key in extra))

    @cached_property
    def _inputs(self) -> dict[str, tuple[str, ...]]:
        """For each computed column, those that it is computed from."""
        found = {name: derived.reads for name, derived in self.derived.items()}
        for name, entity in self.entities.items():
            found |= {field.name: entity.keys for field in entity.fields}
            found |= {field.name: entity.reads for field in entity.rolling_fields(name)}
        return found

    @cached_property
    def _definitions(self) -> dict[str, object]:
        found: dict[str, object] = {name: derived.sql for name, derived in self.derived.items()}
        for name, entity in self.entities.items():
            for field in entity.rolling_fields(name):
                counted = [self.objectives[objective] for objective in entity.objectives]
                found[field.name] = (
                    entity.keys,
                    entity.recent if field.kind == "multi" else entity.counts,
                    counted,
                )
        return found

    @model_validator(mode="after")
    def _roles_do_not_collide(self) -> Self:
        if not self.fields:
            raise ValueError("columns: list at least one column under numeric, categorical, multi or sparse")
        names = [field.name for field in self.row_fields]
        for name, uses in Counter(names).items():
            if uses > 1:
                raise ValueError(f"columns: {name!r} is listed {uses} times; give each column one role")
            if name in RESERVED:
                raise ValueError(f"columns: the name {name!r} is reserved; rename the column")
        for label in (self.columns.label, *self.objectives):
            if label in names:
                raise ValueError(f"columns: the label {label!r} cannot also be a field; remove it")
        if self.columns.impressions in (*names, self.columns.label, self.columns.weight or ""):
            raise ValueError(
                f"columns: {self.columns.impressions!r} counts impressions; give it no other role"
            )
        if self.columns.impressions and self.task != "binary":
            raise ValueError("columns.impressions needs a label that counts clicks; set `task: binary`")
        return self

    @model_validator(mode="after")
    def _everything_can_be_computed(self) -> Self:
        columns, kinds = self.columns, dict(self.row_fields)
        roles = {columns.label, columns.time, columns.id, columns.weight, columns.impressions}
        roles |= {columns.user, columns.item, columns.position, *RESERVED, *dict(self.store_fields)}
        roles |= set(self.objectives)
        if taken := [name for name in self.derived if name in roles]:
            raise ValueError(f"derived.{taken[0]}: that column has a role of its own; choose another name")
        try:
            TopologicalSorter(self._inputs).prepare()
        except CycleError as cycle:
            raise ValueError(f"entities: a key depends on itself ({' → '.join(cycle.args[1])})") from None
        for name, entity in self.entities.items():
            for read in entity.reads:
                setting = f"entities.{name}.{'key' if read in entity.keys else 'recent.of'}"
                if kinds[read] != "categorical":
                    raise ValueError(f"{setting}: list {read!r} under columns.categorical")
                if changing := sorted(self.sources([read]) & self.rolling_names):
                    raise ValueError(f"{setting}: {read!r} cannot depend on {changing[0]!r}, a count")
            if entity.recent and not entity.recent.objective and self.task != "binary":
                raise ValueError(f"entities.{name}.recent lists clicks; it needs `task: binary`")
        return self

    @model_validator(mode="after")
    def _histories_list_categories(self) -> Self:
        sections = {"columns": self.columns} | {f"entities.{n}": one for n, one in self.entities.items()}
        for section, lists in sections.items():
            for name, listed in lists.histories.items():
                if Field(listed, "categorical") not in self.fields:
                    raise ValueError(
                        f"{section}.histories.{name}: {listed!r} must be a field under `categorical`"
                    )
        return self

    @model_validator(mode="after")
    def _objectives_fit_together(self) -> Self:
        columns, tasks = self.columns, {self.columns.label: self.task}
        roles = (columns.label, columns.time, columns.id, columns.weight)
        taken = {name.casefold() for name in roles if name}
        if self.objectives and columns.impressions:
            raise ValueError("objectives: aggregated rows (columns.impressions) can have only one label")
        for name, objective in self.objectives.items():
            if name.casefold() in taken or name.startswith("_") or not name.strip():
                raise ValueError(
                    f"objectives: {name!r} has another role, or is reserved; choose another name"
                )
            if objective.after is not None and tasks.get(objective.after) != "binary":
                earlier = ", ".join(one for one, task in tasks.items() if task == "binary") or "there is none"
                raise ValueError(
                    f"objectives.{name}.after: name a binary objective that comes before it ({earlier})"
                )
            if objective.wait is not None and not (objective.wait and columns.time):
                raise ValueError(f"objectives.{name}.wait must be above zero, and needs columns.time")
            tasks[name] = objective.task
            taken.add(name.casefold())
        for name, entity in self.entities.items():
            if unknown := [one for one in entity.objectives if one not in self.objectives]:
                raise ValueError(f"entities.{name}: {unknown[0]!r} is not listed under `objectives`")
            if entity.recent and entity.recent.objective and tasks[entity.recent.objective] != "binary":
                raise ValueError(f"entities.{name}.recent.objective: name a binary objective")
        return self

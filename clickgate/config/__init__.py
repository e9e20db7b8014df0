"""The settings of `clickgate.yaml`. Their docstrings are also the manual's reference of settings."""

from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import StringConstraints, ValidationError, model_validator

from clickgate.config.clicks import Clicks
from clickgate.config.encoding import Encoding
from clickgate.config.families import DEFAULT_FAMILY, ONE_OBJECTIVE_ONLY, ONLINE_FAMILY, Family
from clickgate.config.ftrl import Ftrl
from clickgate.config.gate import Gate
from clickgate.config.monitoring import Monitoring
from clickgate.config.operations import Airflow, Compute, Kubeflow, Promotion, Schedules, Stores, Tracking
from clickgate.config.pruning import Pruning
from clickgate.config.retention import Retention
from clickgate.config.schema import (
    WHERE,
    Columns,
    Derived,
    Entity,
    EntityName,
    FurtherObjective,
    Kind,
    Schema,
    TaskName,
    key_columns,
)
from clickgate.config.serving import Serving
from clickgate.config.source import Source
from clickgate.config.split import Split
from clickgate.config.training import Training
from clickgate.config.values import Frozen


class Config(Frozen):
    """The settings of one workspace. Only `columns` is required."""

    format: Literal[1] = 1
    """The format of this file. A release refuses a number that it does not know."""
    name: Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]{0,39}$")] = "ctr"
    """Names the Feast project, the Bento, the MLflow experiment and Airflow's assets."""
    task: TaskName = "binary"
    """`binary` predicts a click, and `regression` a number. A regression model that has learned no negative
    target never predicts below zero.
    """
    model: Family = DEFAULT_FAMILY
    """The family of models that `train` and `run` fit."""
    seed: int = 0
    """Seeds every random choice in training."""
    clock: Literal["wall", "simulated"] = "wall"
    """Where the workspace's time comes from. `simulated` lets a replay or the demo set it."""

    source: Source = Source()
    derived: dict[Annotated[str, StringConstraints(min_length=1)], str] = {}
    """Fields that are computed from each row, as a name and a SQL expression in Polars's dialect. An
    expression reads the row's columns and features. List its name under `columns` like any other column.
    """
    columns: Columns
    objectives: dict[str, FurtherObjective] = {}
    """What the same model predicts beside `columns.label`, each under the name of its column or event."""
    rank_by: str | None = None
    """What `/rank` orders by, such as `is_click + 10 * is_like` or `click * bought * bid`. A name is an
    objective's prediction, or else a number in the request. By default it is the main objective. A running
    service follows an edit.
    """
    entities: dict[EntityName, Entity] = {}
    """The things that rows point at by a key, such as users and ads, each under a name of your choice."""
    clicks: Clicks = Clicks()

    split: Split = Split()
    encoding: Encoding = Encoding()
    training: Training = Training()
    pruning: Pruning = Pruning()
    ftrl: Ftrl = Ftrl()
    gate: Gate = Gate()
    promotion: Promotion = Promotion()
    serving: Serving = Serving()
    monitoring: Monitoring = Monitoring()

    schedules: Schedules = Schedules()
    retention: Retention = Retention()
    stores: Stores = Stores()
    compute: Compute = Compute()
    tracking: Tracking = Tracking()
    airflow: Airflow = Airflow()
    kubeflow: Kubeflow = Kubeflow()

    @cached_property
    def log_schema(self) -> Schema:
        """The part of these settings that says what a model reads. Each version stores a copy."""
        return self._schema(self.columns, self._resolved(self.derived, self.columns))

    @cached_property
    def where_schema(self) -> Schema | None:
        """A schema that computes the field `WHERE`, or None without `training.where`."""
        if self.training.where is None:
            return None
        columns = self.columns.model_copy(update={"numeric": (*self.columns.numeric, WHERE.name)})
        try:
            derived = self._resolved(self.derived | {WHERE.name: self.training.where}, columns)
        except ValueError as error:
            raise ValueError(str(error).replace(f"derived.{WHERE.name}", "training.where")) from None
        schema = self._schema(columns, derived)
        if joined := sorted(schema.sources([WHERE.name]) & dict(schema.store_fields).keys()):
            raise ValueError(
                f"training.where reads {joined[0]!r}, but it can read only the log's own columns"
            )
        return schema

    @property
    def columns_to_log(self) -> tuple[str, ...]:
        """The columns that served rows keep although no model reads them."""
        read = self.where_schema.derived.values() if self.where_schema else ()
        return (*self.serving.log_columns, *(field.name for derived in read for field in derived.unlisted))

    @property
    def objective_names(self) -> tuple[str, ...]:
        """The main objective's name, and then the further ones'."""
        return (self.columns.label, *self.objectives)

    def _schema(self, columns: Columns, derived: dict[str, Derived]) -> Schema:
        return Schema(
            task=self.task,
            columns=columns,
            objectives=self.objectives,
            entities=self.entities,
            derived=derived,
            click_wait=self.clicks.wait,
            cell_rules=2,
        )

    def _resolved(self, written: dict[str, str], columns: Columns) -> dict[str, Derived]:
        """Those of the written expressions that `columns` and the entities use."""
        if not written:
            return {}
        from clickgate.config.derived import resolve  # only then are Polars and sqlglot worth their import

        kinds: dict[str, Kind] = dict.fromkeys(key_columns(columns, self.entities), "categorical")
        for name, entity in self.entities.items():
            kinds |= dict((*entity.fields, *entity.rolling_fields(name)))
        kinds |= dict(columns.fields)
        return Derived.needed(resolve(written, columns, kinds, self.objectives), kinds)

    @property
    def kafka_has_two_streams(self) -> bool:
        """Whether Kafka's impressions lack their label. A topic of events that can only be clicks says so."""
        kafka = self.source.kafka
        return self.clicks.separate or bool(
            kafka and kafka.impressions and kafka.events and not self.objectives
        )

    @property
    def serves_online_family(self) -> bool:
        return self.model == ONLINE_FAMILY

    @property
    def learns_online(self) -> bool:
        """Whether the FTRL learner follows each new partition, to be served or beside the served family."""
        return self.serves_online_family or self.schedules.update_online

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        try:
            _ = self.log_schema, self.where_schema
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
        if self.columns.sparse and not self.serves_online_family:
            raise ValueError(f"model: {self.model} cannot read columns.sparse; set `model: {ONLINE_FAMILY}`")
        if self.gate.measure == "grouped_auc" and (self.task != "binary" or self.columns.user is None):
            raise ValueError("gate.measure: grouped_auc is AUC by user; it needs clicks and columns.user")
        if self.clicks.separate and not (self.task == "binary" and self.columns.id and self.columns.time):
            raise ValueError(
                "clicks.separate: joining clicks needs columns.id, columns.time and task: binary"
            )
        if self.clicks.separate and self.columns.impressions:
            raise ValueError("clicks.separate: aggregated rows (columns.impressions) hold their own clicks")
        sliceable = self.log_schema.sliceable
        if unknown := [name for name in self.gate.slices if name not in sliceable]:
            raise ValueError(
                f"gate.slices: {unknown[0]!r} is not a field; choose from {', '.join(sliceable)}"
            )
        return self

    @model_validator(mode="after")
    def _kafkas_clicks_can_be_joined(self) -> Self:
        can_join = self.task == "binary" and self.columns.id and self.columns.time
        if self.kafka_has_two_streams and (self.columns.impressions or not can_join):
            raise ValueError(
                "source.kafka.events: joining clicks needs columns.id, columns.time and task: binary, and no "
                "columns.impressions"
            )
        return self

    @model_validator(mode="after")
    def _objectives_can_be_learned_and_blended(self) -> Self:
        if self.objectives and self.learns_online:
            raise ValueError(ONE_OBJECTIVE_ONLY)
        try:
            if self.rank_by is not None:
                from clickgate.config.blend import check_blend  # only then is NumPy worth its import

                check_blend(self.rank_by, self.objective_names, dict(self.log_schema.log_fields))
        except ValueError as error:
            raise ValueError(f"rank_by: {error}") from None
        return self

    @model_validator(mode="after")
    def _columns_of_files_are_not_computed(self) -> Self:
        """Ingest reads these from each file, before anything is derived, joined or counted."""
        roles = ("label", "time", "id", "weight", "impressions")
        read = [(f"columns.{role}", getattr(self.columns, role)) for role in roles]
        read += [("clicks.id", self.clicks.id), ("clicks.time", self.clicks.time)]
        # One that is in use as a field may share its name with a column of a side table or of clicks.
        computed = dict.fromkeys(self.derived.keys() - self.log_schema.derived.keys(), "derived")
        for name, entity in self.entities.items():
            computed |= {field.name: "counted from the log" for field in entity.rolling_fields(name)}
            read += [(f"entities.{name}.time", entity.time)]
            if self.columns.weight in dict(entity.fields):
                computed[str(self.columns.weight)] = f"a field of the side table {name}"
        for setting, column in read:
            if column in computed:
                raise ValueError(
                    f"{setting}: {column!r} is {computed[column]}, but it must be a column of the delivered "
                    "files. Add it to the export, or choose another name"
                )
        return self

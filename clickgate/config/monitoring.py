"""The `monitoring` section of the settings."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt, StringConstraints, field_validator

from clickgate.config.operations import Port
from clickgate.config.values import Duration, Frozen

_Limit = Annotated[float, Field(gt=0, lt=1)]


class Thresholds(Frozen):
    """A change raises an alert when it goes beyond its threshold by more than sampling noise."""

    drift: _Limit = 0.07
    """A column raises `drift` beyond this Jensen-Shannon distance from the training reference. A column that
    moved more than this within the reference gets a wider limit.
    """
    score_drift: _Limit = 0.15
    """The scores raise `scores` beyond this distance from those on the gate's holdout."""
    coverage_drop: _Limit = 0.5
    """A column raises `drift` when this share of its values has gone missing or become unknown."""
    auc_drop: _Limit = 0.03
    """`auc` is raised when AUC lies this far below the figure that the version was promoted on."""
    entropy_rise: PositiveFloat = 0.05
    """`entropy` is raised when normalised entropy lies this far above that figure."""
    calibration: PositiveFloat = 0.25
    """`calibration` is raised when predicted clicks exceed observed ones by this share, or the reverse."""
    skew: _Limit = 0.2
    """`skew` is raised when this share of rows was served another value of a feature than training computes.
    """
    degraded: _Limit = 0.05
    """`degraded` is raised when this share of rows was scored without some of their features."""
    feature_age: Duration = timedelta(days=1)
    """`freshness` is raised when even the freshest tenth of the served counts is older than this."""


class Retraining(Frozen):
    """When monitoring asks for a new model."""

    enabled: bool = True
    """With `false`, monitoring raises its alerts but never asks for training."""
    windows: PositiveInt = 3
    """Drift or a loss of quality must last this many windows."""
    cool_down: Duration = timedelta(hours=6)
    """The least time between two requests for training."""
    min_train_rows: PositiveInt = 20_000
    """Training waits for this many rows from after the change began, beyond those that fill validation and
    the holdout. Raise it to what a model needs to match your champion.
    """
    look_back: Duration = timedelta(0)
    """Rows from this long before the change began count as much as those after it."""


class Monitoring(Frozen):
    """What is watched in served traffic, and when it raises an alert."""

    port: Port = 8000
    """The port of Evidently's UI, which `up` starts."""
    url: Annotated[str, StringConstraints(pattern=r"^https?://\S+$")] | None = None
    """The address at which browsers reach Evidently's UI behind a proxy. It must be the root of a host."""
    window: Duration = timedelta(hours=1)
    """The stretch of traffic that is judged at a time."""
    min_rows: PositiveInt = 200
    """A window with fewer rows is measured and shown, but not judged."""
    ignore: tuple[str, ...] = ()
    """These columns never raise an alert."""
    thresholds: Thresholds = Thresholds()
    retraining: Retraining = Retraining()
    webhook: str | None = None
    """Alerts are posted to this address, in Slack's format. Write `${NAME}` to keep it in the environment."""
    history: Duration = timedelta(days=30)
    """How long a window and its report are kept."""

    @field_validator("window", "history")
    @classmethod
    def _is_not_zero(cls, span: timedelta) -> timedelta:
        if not span:
            raise ValueError("must be longer than zero")
        return span

    @field_validator("webhook")
    @classmethod
    def _is_an_address(cls, webhook: str | None) -> str | None:
        if webhook is not None and not webhook.startswith(("http://", "https://", "${")):
            raise ValueError("give an http(s) address, or ${NAME} to read one from the environment")
        return webhook

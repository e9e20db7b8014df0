"""What is watched, and when it raises an alert."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt, StringConstraints, field_validator

from clickgate.config.operations import Port
from clickgate.config.values import Duration, Frozen

_Limit = Annotated[float, Field(gt=0, lt=1)]


class Thresholds(Frozen):
    """A change raises an alert when it goes beyond its threshold by more than sampling noise."""

    drift: _Limit = 0.07
    """Jensen-Shannon distance of a column from the training reference."""
    score_drift: _Limit = 0.15
    coverage_drop: _Limit = 0.5
    """The share of a column's present, or known, values that may disappear."""
    auc_drop: _Limit = 0.03
    entropy_rise: PositiveFloat = 0.05
    calibration: PositiveFloat = 0.25
    """Predicted clicks may exceed observed ones by this share, or observed exceed predicted."""
    skew: _Limit = 0.2
    """The share of rows whose served feature may differ from the one that training computes."""
    degraded: _Limit = 0.05
    """The share of rows that may be scored without the feature store."""
    feature_age: Duration = timedelta(days=1)


class Retraining(Frozen):
    enabled: bool = True
    windows: PositiveInt = 3
    """Drift or decay must last this many windows."""
    cool_down: Duration = timedelta(hours=6)
    min_train_rows: PositiveInt = 20_000
    """Rows from after the onset, beyond those that fill validation and the holdout."""
    look_back: Duration = timedelta(0)
    """Rows this long before the onset count as much as those after it."""


class Monitoring(Frozen):
    port: Port = 8000
    url: Annotated[str, StringConstraints(pattern=r"^https?://\S+$")] | None = None
    """Where browsers reach the Evidently UI, if not on loopback at `port`."""
    window: Duration = timedelta(hours=1)
    min_rows: PositiveInt = 200
    """Fewer rows than this are measured and shown, but not judged."""
    ignore: tuple[str, ...] = ()
    """Columns that never raise an alert."""
    thresholds: Thresholds = Thresholds()
    retraining: Retraining = Retraining()
    webhook: str | None = None
    """An address that takes Slack's format. `${NAME}` reads the environment."""
    history: Duration = timedelta(days=30)
    """How long a report stays on the dashboard."""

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

"""What a challenger must show."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, StringConstraints

from clickgate.config.values import Frozen

VersionName = Annotated[str, StringConstraints(pattern=r"^v[1-9]\d*$")]


class Gate(Frozen):
    measure: Literal["auc", "grouped_auc"] = "auc"
    """What a click model is held to against the champion. `grouped_auc` is AUC by user."""
    margin: Annotated[float, Field(gt=0, le=0.005)] = 0.001
    """The AUC that a challenger may lose; for regression, the share by which RMSE may rise."""
    anchor: VersionName | None = None
    """The fixed version against which small losses cannot add up. Without one, the first champion."""
    max_gain: PositiveFloat = 0.05
    """A larger gain over the champion that rests on a new field is held for a person: it may be a leak."""
    min_clicks: Annotated[int, Field(ge=10)] = 50
    """The clicks, and the non-clicks, that a holdout needs; for regression, twice as many rows."""
    entropy_margin: PositiveFloat = 0.01
    calibration_margin: PositiveFloat = 0.1
    """Predicted clicks may exceed observed ones by this share, or observed exceed predicted."""
    slices: tuple[str, ...] = ()
    """Columns whose frequent values, or quartiles, are each judged apart."""
    slice_margin: PositiveFloat = 0.01
    min_slice_rows: Annotated[int, Field(ge=100)] = 500
    max_megabytes: PositiveFloat = 1024
    max_microseconds_per_row: PositiveFloat = 5000

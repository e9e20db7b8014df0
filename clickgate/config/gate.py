"""The `gate` section of the settings."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, StringConstraints

from clickgate.config.values import Frozen

VersionName = Annotated[str, StringConstraints(pattern=r"^v[1-9]\d*$")]


class Gate(Frozen):
    """What a challenger must show before it may be served."""

    measure: Literal["auc", "grouped_auc"] = "auc"
    """What a click model is held to against the champion. `grouped_auc` is AUC by user, and needs
    `columns.user`. A full training then also tries a loss on the order within each visit, which takes as
    long again, and keeps it if it wins on the validation rows.
    """
    margin: Annotated[float, Field(gt=0, le=0.005)] = 0.001
    """The AUC that a challenger may lose or, for regression, the share by which RMSE may rise. Halving it
    takes four times the holdout rows. The presets for small samples use 0.005.
    """
    anchor: VersionName | None = None
    """A fixed version, such as `v12`, that every challenger is also held to, so that small losses cannot add
    up. By default it is the first champion. Move it after a deliberate trade of accuracy for speed.
    """
    max_gain: PositiveFloat = 0.05
    """A larger gain over the champion that rests on new fields is held for a person, since it may be a leak.
    For regression it is the share by which RMSE falls.
    """
    min_clicks: Annotated[int, Field(ge=10)] = 50
    """A holdout needs this many clicks and as many non-clicks. For regression it needs twice as many rows."""
    entropy_margin: PositiveFloat = 0.01
    """How far normalised entropy may lie above that of the champion, the anchor or the parent."""
    calibration_margin: PositiveFloat = 0.1
    """Predicted clicks may exceed observed ones by this share, or observed ones may exceed predicted ones."""
    slices: tuple[str, ...] = ()
    """Columns whose frequent values, or quartiles, are each judged apart. Monitoring shows them too."""
    slice_margin: PositiveFloat = 0.01
    """The AUC that a challenger may lose on one slice."""
    min_slice_rows: Annotated[int, Field(ge=100)] = 500
    """A slice with fewer rows, or with fewer than `min_clicks` clicks, is shown but not judged."""
    max_megabytes: PositiveFloat = 1024
    """The most that a challenger's weights may take, without its vocabulary."""
    max_microseconds_per_row: PositiveFloat = 5000
    """The longest that scoring a row may take, as measured on the machine that runs the gate."""

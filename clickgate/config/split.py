"""The `split` section of the settings."""

from datetime import timedelta
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator, PositiveInt

from clickgate.config.values import Duration, Frozen, format_duration, parse_duration


def _share_or_duration(value: object) -> float | timedelta:
    try:
        size = float(str(value))
        if 0 < size <= 0.4:
            return size
    except ValueError:
        if (isinstance(value, timedelta) or str(value)[-1:] in tuple("dhms")) and (
            span := parse_duration(value)
        ):
            return span
    raise ValueError("give a share of the rows, above 0 and at most 0.4, or a duration such as 1d")


Size = Annotated[
    float | timedelta,
    PlainValidator(_share_or_duration),
    PlainSerializer(lambda size: format_duration(size) if isinstance(size, timedelta) else size),
]


class Split(Frozen):
    """How stored rows are divided, in time, into training rows, validation rows and the gate's holdout."""

    validation: Size | None = None
    """The size of the validation set, as a share of the rows (at most 0.4) or a duration such as `12h`. By
    default it is a tenth.
    """
    holdout: Size | None = None
    """The size of the holdout, as a share of the rows (at most 0.4) or a duration such as `1d`. By default it
    is what `gate.margin` needs. A share grows with the log, which keeps ever more new rows from the model.
    """
    max_rows: PositiveInt = 500_000
    """Neither validation nor the holdout takes more rows than this, so that recent rows get trained on."""
    window: Duration | None = None
    """Training uses only rows this close to the newest one. By default it uses all."""

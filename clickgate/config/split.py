"""How stored rows are divided, in time, into training, validation and holdout."""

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
    validation: Size | None = None
    """A share of the rows, or a duration. By default a tenth."""
    holdout: Size | None = None
    """A share of the rows, or a duration. By default what `gate.margin` needs."""
    max_rows: PositiveInt = 500_000
    """Neither validation nor holdout takes more rows than this, so that recent rows get trained on."""
    window: Duration | None = None
    """Use only rows this close to the newest one."""

"""The base class of every setting and stored record, and the value types that they share."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

_UNIT_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}

MICROSECOND = timedelta(microseconds=1)
"""The smallest step of a stored time."""


class Frozen(BaseModel):
    """An immutable value that rejects keys it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(r"(\d{1,9}) ?([dhms])", str(value).strip())
    if match is None:
        raise ValueError("write a whole number and a unit, such as 30s, 15m, 6h or 7d")
    return timedelta(seconds=int(match[1]) * _UNIT_SECONDS[match[2]])


def format_duration(value: timedelta) -> str:
    seconds = int(value.total_seconds())
    unit = next(unit for unit, size in _UNIT_SECONDS.items() if seconds % size == 0)
    return f"{seconds // _UNIT_SECONDS[unit]}{unit}"


Duration = Annotated[
    timedelta, BeforeValidator(parse_duration), PlainSerializer(format_duration, when_used="json")
]
Share = Annotated[float, Field(ge=0, le=1)]

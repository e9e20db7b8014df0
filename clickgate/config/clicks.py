"""How labels reach the log."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field

from clickgate.config.values import Duration, Frozen


class Clicks(Frozen):
    wait: Duration = timedelta(minutes=30)
    """How long after its impression a click counts, by its own time, however late it is delivered."""
    separate: bool = False
    """The log's files have no label. Their clicks come in files of their own, and are joined by id."""
    id: str | None = None
    """The column of a file of clicks that names the impression, if it has none of the usual names."""
    time: str | None = None
    """Likewise, the column that says when the click happened."""
    negative_rate: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of non-clicks that the ingested logs kept. Ingest weights them by its inverse, once."""
    shown: Literal["reported", "predicted"] = "reported"
    """`predicted` takes every `/predict` row as shown, for teams that send back clicks alone."""

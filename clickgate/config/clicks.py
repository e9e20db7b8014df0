"""How labels reach the log."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field

from clickgate.config.values import Duration, Frozen


class Clicks(Frozen):
    wait: Duration = timedelta(minutes=30)
    """How long after its impression a click may arrive."""
    negative_rate: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of non-clicks that the ingested logs kept. Ingest weights them by its inverse, once."""
    shown: Literal["reported", "predicted"] = "reported"
    """`predicted` takes every `/predict` row as shown, for teams that send back clicks alone."""

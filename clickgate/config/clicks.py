"""The `clicks` section of the settings."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field

from clickgate.config.values import Duration, Frozen


class Clicks(Frozen):
    """How impressions get their labels when clicks come later, from the service or in separate files."""

    wait: Duration = timedelta(minutes=30)
    """How long after its impression a click counts. The click's own time decides, not its delivery."""
    separate: bool = False
    """The log's files have no label. Their clicks come in files of their own, and are joined by id. This
    needs `columns.id` and `columns.time`. `columns.label` then names the label only in files to `evaluate`.
    """
    id: str | None = None
    """The column of a file of clicks that names the impression. By default it is `columns.id`,
    `impression_id` or `id`.
    """
    time: str | None = None
    """The column of a file of clicks that says when the click happened. By default it is `click_time`,
    `columns.time`, `time` or `timestamp`.
    """
    negative_rate: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of non-clicks that the delivered files kept. Ingest weights non-clicks by its inverse and
    drops none, and nothing else corrects for down-sampling. Served traffic is stored whole.
    """
    shown: Literal["reported", "predicted"] = "reported"
    """Which served impressions become rows. `reported` takes those that feedback names as shown or clicked.
    `predicted` takes every `/predict` row, for teams that send back clicks alone.
    """

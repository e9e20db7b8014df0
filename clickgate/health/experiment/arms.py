"""Adds up an experiment's impressions and clicks by user, for each of its two arms."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from clickgate.config.schema import ID
from clickgate.health.experiment.lift import Users
from clickgate.health.experiment.period import Period
from clickgate.ingestion.values.cells import column
from clickgate.labels.served.traffic import ROLE, SERVED, UNIT, VERSION
from clickgate.objectives import Objective

_OUT_OF_ORDER = timedelta(days=1)
"""How far a frame of impressions may be ahead of the next one."""
_TOTALS = pl.Schema(
    {ROLE: pl.String(), UNIT: pl.UInt64(), "impressions": pl.Float64(), "clicks": pl.Float64()}
)


@dataclass(frozen=True)
class Arms:
    canary: Users
    champion: Users
    first: datetime | None
    """When the canary's first impression was served."""
    last: datetime | None


def by_user(shown: Iterable[pl.DataFrame], period: Period, user: str | None, objective: Objective) -> Arms:
    """`shown` gives labelled impressions, in frames that follow each other in time."""
    versions = {"canary": period.canary, "champion": period.champion}
    # A service that has not loaded the canary logs no unit.
    unit = pl.coalesce(UNIT, *([column(user)] if user else []), ID).hash()
    totals, first, last = pl.DataFrame(schema=_TOTALS), None, None
    for frame in shown:
        rows = frame.filter(pl.col(SERVED) < period.end) if period.end else frame
        if period.end and frame.select(pl.min(SERVED) > period.end + _OUT_OF_ORDER).item():
            break
        rows = rows.filter(pl.col(VERSION) == pl.col(ROLE).replace_strict(versions, default=None))
        if not first and (first := rows.filter(pl.col(ROLE) == "canary").select(pl.min(SERVED)).item()):
            # Until the service had loaded the canary, every user went to the champion.
            rows, totals = rows.filter(pl.col(SERVED) >= first), totals.clear()
        last = rows.select(pl.max(SERVED)).item() or last
        added = rows.select(ROLE, unit.alias(UNIT), impressions=1, clicks=objective.column)
        totals = pl.concat([totals, added.cast(_TOTALS)]).group_by(ROLE, UNIT).sum()
    canary, champion = (totals.filter(pl.col(ROLE) == role) for role in versions)
    return Arms(_users(canary), _users(champion), first, last)


def _users(totals: pl.DataFrame) -> Users:
    return Users(totals["impressions"].to_numpy(), totals["clicks"].to_numpy())

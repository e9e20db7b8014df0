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
from clickgate.objectives import Objective, Objectives
from clickgate.objectives.maturity import label_so_far, maturity

_OUT_OF_ORDER = timedelta(days=1)
"""How far a frame of impressions may be ahead of the next one."""


@dataclass(frozen=True)
class Arms:
    users: dict[str, tuple[Users, Users]]
    """For each objective, the canary's users and the champion's. An impression counts by its maturity."""
    first: datetime | None
    """When the canary's first impression was served."""
    last: datetime | None


def by_user(shown: Iterable[pl.DataFrame], period: Period, user: str | None, objectives: Objectives) -> Arms:
    """`shown` gives labelled impressions, in frames that follow each other in time."""
    versions = {"canary": period.canary, "champion": period.champion}
    # A service that has not loaded the canary logs no unit.
    unit = pl.coalesce(UNIT, *([column(user)] if user else []), ID).hash()
    counted = {one.maturity: maturity(one) for one in objectives} | {
        one.column: label_so_far(one) for one in objectives
    }
    types = pl.Schema({ROLE: pl.String(), UNIT: pl.UInt64(), **dict.fromkeys(counted, pl.Float64())})
    totals, first, last = pl.DataFrame(schema=types), None, None
    for frame in shown:
        rows = frame.filter(pl.col(SERVED) < period.end) if period.end else frame
        if period.end and frame.select(pl.min(SERVED) > period.end + _OUT_OF_ORDER).item():
            break
        rows = rows.filter(pl.col(VERSION) == pl.col(ROLE).replace_strict(versions, default=None))
        if not first and (first := rows.filter(pl.col(ROLE) == "canary").select(pl.min(SERVED)).item()):
            # Until the service had loaded the canary, every user went to the champion.
            rows, totals = rows.filter(pl.col(SERVED) >= first), totals.clear()
        last = rows.select(pl.max(SERVED)).item() or last
        added = rows.select(ROLE, unit.alias(UNIT), **counted)
        totals = pl.concat([totals, added.cast(types)]).group_by(ROLE, UNIT).sum()
    canary, champion = (totals.filter(pl.col(ROLE) == role) for role in versions)
    return Arms({one.name: (_users(canary, one), _users(champion, one)) for one in objectives}, first, last)


def _users(totals: pl.DataFrame, objective: Objective) -> Users:
    known = totals.filter(pl.col(objective.maturity) > 0)
    return Users(known[objective.maturity].to_numpy(), known[objective.column].to_numpy())

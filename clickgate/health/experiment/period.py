"""Finds the latest experiment in the history of deployments."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

from clickgate.registry.deployments import Deployment


@dataclass(frozen=True)
class Period:
    """A stretch of time with one champion, one canary and one share.

    Click rates change with time, so periods with different shares would not be comparable if added up.
    """

    champion: str
    canary: str
    share: float
    start: datetime
    ended_by: Deployment | None

    @property
    def end(self) -> datetime | None:
        return self.ended_by.created if self.ended_by else None


def latest_period(history: Sequence[Deployment]) -> Period | None:
    stretches = groupby(history, lambda d: (d.state.champion, *d.state.trial))
    following = None
    for (champion, canary, share, _), first in reversed([(key, next(run)) for key, run in stretches]):
        if champion and canary and first.created:
            return Period(champion, canary, share, first.created, following)
        following = first
    return None

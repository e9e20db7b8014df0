"""The state of the latest experiment, in figures and in a sentence."""

from contextlib import closing
from datetime import datetime

from clickgate.config import Config
from clickgate.errors import InputError, NothingToDoError
from clickgate.health.experiment import arms, lift
from clickgate.health.experiment.lift import Comparison
from clickgate.health.experiment.period import Period, latest_period
from clickgate.health.outcomes import shown_since
from clickgate.objectives import objectives_of
from clickgate.registry import deployments, versions
from clickgate.storage.stores import Storage


class Experiment(Comparison):
    """The latest canary against the champion, on the traffic that they shared."""

    summary: str
    canary: str
    champion: str
    started: datetime
    ended: datetime | None
    """It is None while the experiment runs."""
    ending: str | None
    """A sentence on who ended it, and why."""
    margin: float
    more_hours: float | None
    """How long `more_impressions` would take at the pace so far."""


def latest(storage: Storage, config: Config, margin: float) -> Experiment:
    if not 0 < margin < 1:
        raise InputError("The margin is a share of the click rate, between 0 and 1, such as 0.02.")
    period = latest_period(deployments.history(storage.ledger))
    if period is None:
        raise NothingToDoError("There has been no canary. Promote a version as the canary to start one.")
    objective = objectives_of(versions.get(storage.ledger, period.champion).manifest.log_schema).main
    if not objective.task.predicts_clicks:
        raise NothingToDoError(
            "An experiment compares click rates, and this workspace does not predict clicks."
        )
    with closing(shown_since(storage, config, period.start)) as shown:
        found = arms.by_user(shown, period, config.columns.user, objective)
    compared, hours = lift.compare(found.canary, found.champion, share=period.share, margin=margin), None
    if compared.more_impressions is not None and found.first and found.last and found.last > found.first:
        impressions = sum(arm.impressions for arm in compared.arms.values())
        hours = compared.more_impressions / impressions * (found.last - found.first).total_seconds() / 3_600
    return Experiment(
        **dict(compared),
        summary=_summary(compared, period, margin),
        canary=period.canary,
        champion=period.champion,
        started=period.start,
        ended=period.end,
        ending=period.ended_by and f"It was ended {period.ended_by.signature.rstrip('.')}.",
        margin=margin,
        more_hours=hours,
    )


def _summary(compared: Comparison, period: Period, margin: float) -> str:
    canary, champion, found = f"canary {period.canary}", f"champion {period.champion}", compared.lift
    if compared.outcome == "uneven split":
        return (
            f"No result can be trusted: the {canary} has {compared.split.observed:.1%} of the users, "
            f"and should have {period.share:.1%}."
        )
    if not any(arm.impressions for arm in compared.arms.values()):
        return f"No impressions count yet for the {canary}: none shown is older than the click wait."
    if found is None:
        return (
            f"Too early to compare the {canary} with the {champion}: "
            f"each needs {lift.MIN_USERS} users, and {lift.MIN_CLICKERS} who clicked."
        )
    opening = {
        "canary wins": f"The {canary} beats the {champion}",
        "champion wins": f"The {canary} loses to the {champion}",
        "level": f"The {canary} is within {100 * margin:g}% of the {champion}",
        "undecided": f"No winner yet between the {canary} and the {champion}",
    }[compared.outcome]
    return f"{opening}: the lift in click rate is {found.value:+.1%} ({found.low:+.1%} to {found.high:+.1%})."

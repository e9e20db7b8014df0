"""The state of the latest experiment, in figures and in a sentence."""

from contextlib import closing
from datetime import datetime

from pydantic import Field

from clickgate.config import Config
from clickgate.config.values import Frozen
from clickgate.errors import InputError, NothingToDoError
from clickgate.health.experiment import arms, lift
from clickgate.health.experiment.lift import Comparison, Lift, Outcome
from clickgate.health.experiment.period import Period, latest_period
from clickgate.health.outcomes import shown_since
from clickgate.labels.events.labelling import Events
from clickgate.objectives import objectives_of
from clickgate.registry import deployments
from clickgate.storage.stores import Storage


class ObjectiveLift(Frozen):
    """The two arms on one further objective."""

    canary: float | None
    """Its events, or the sum of its numbers, for each impression. Events still to come are allowed for."""
    champion: float | None
    lift: Lift | None
    """It is None while an arm has too few users or events."""
    outcome: Outcome

    @property
    def summary(self) -> str:
        if self.lift is None:
            return "too few users or events to compare yet"
        found = f"{self.lift.value:+.1%} ({self.lift.low:+.1%} to {self.lift.high:+.1%})"
        rates = f"{self.canary:.4g} against {self.champion:.4g} an impression"
        return f"{self.outcome}, with a lift of {found}: {rates}"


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
    objectives: dict[str, ObjectiveLift] = Field({}, exclude_if=lambda lifts: not lifts)
    """The further objectives. Each has its own 95% interval, and `outcome` is about clicks alone."""


def latest(storage: Storage, config: Config, margin: float) -> Experiment:
    if not 0 < margin < 1:
        raise InputError("The margin is a share of the click rate, between 0 and 1, such as 0.02.")
    period = latest_period(deployments.history(storage.ledger))
    if period is None:
        raise NothingToDoError("There has been no canary. Promote a version as the canary to start one.")
    objectives = objectives_of(config.log_schema)
    if not objectives.main.task.predicts_clicks:
        raise NothingToDoError(
            "An experiment compares click rates, and this workspace does not predict clicks."
        )
    events = Events.of(storage, config.log_schema, period.start)
    with closing(shown_since(storage, config, period.start, events.fields)) as shown:
        found = arms.by_user(map(events.label, shown), period, config.columns.user, objectives)
    each = {
        name: lift.compare(*users, share=period.share, margin=margin) for name, users in found.users.items()
    }
    compared, hours = each.pop(objectives.main.name), None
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
        objectives={
            name: ObjectiveLift(
                **{role: arm.click_rate for role, arm in one.arms.items()}, lift=one.lift, outcome=one.outcome
            )
            for name, one in each.items()
        },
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

"""The canary's experiment as Overview shows it. Measuring reads all its traffic, so the result is cached."""

import functools
from datetime import datetime
from pathlib import Path

from clickgate.dags.wording import for_airflow
from clickgate.errors import NothingToDoError
from clickgate.workflows import browsing

_KEPT_SECONDS = 300


def sentences(root: Path) -> list[str]:
    """The result first, and then its evidence. It is measured anew every five minutes, or after a change."""
    present = browsing.present(root)
    now = present.time
    period = datetime.fromtimestamp(now.timestamp() // _KEPT_SECONDS * _KEPT_SECONDS, now.tzinfo)
    return _sentences(root, present.deployment, period)


@functools.lru_cache(maxsize=32)
def _sentences(root: Path, deployment: int, period: datetime) -> list[str]:
    from clickgate.workflows.live_experiment import experiment

    try:
        found = experiment(root)
    except NothingToDoError as reason:
        return [for_airflow(str(reason))]
    lines = [for_airflow(found.summary), *filter(None, [found.ending])]
    lines += [
        f"{role.capitalize()}: {arm.clicks:,} clicks on {arm.impressions:,} impressions."
        for role, arm in found.arms.items()
    ]
    lines += [f"{name}: {one.summary}." for name, one in found.objectives.items()]
    if found.more_impressions:
        hours = f", or {found.more_hours:,.0f} hours" if found.more_hours else ""
        lines.append(f"About {found.more_impressions:,} more impressions{hours} would settle it.")
    return [*lines, f"Since {found.started:%F %R} UTC, as of {period:%F %R} UTC."]

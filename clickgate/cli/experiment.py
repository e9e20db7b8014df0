"""`experiment`: the canary against the champion, on live traffic."""

from pathlib import Path
from typing import Annotated

import typer

from clickgate.cli.command import Result, command, table
from clickgate.runtime.terminal import printable

app = typer.Typer()


@app.command()
@command
def experiment(
    workspace: Path,
    version: Annotated[
        str | None, typer.Argument(help="Estimate this version's click rate from the requests that explored.")
    ] = None,
    margin: Annotated[
        float, typer.Option(help="A lift within this share either way counts as level.")
    ] = 0.02,
) -> Result:
    """Compare the click rate of the canary (`promote V --canary 0.1`) with the champion's, at any time."""
    from clickgate.workflows import live_experiment

    if version is not None:
        estimate = live_experiment.estimate(workspace, version)
        return Result(estimate.model_dump(mode="json"), estimate.summary)
    found = live_experiment.experiment(workspace, margin=margin)
    rows = [
        (
            role,
            getattr(found, role),
            *(f"{count:,}" for count in (arm.users, arm.impressions, arm.clicks)),
            "-" if arm.click_rate is None else f"{arm.click_rate:.3%}",
        )
        for role, arm in found.arms.items()
    ]
    ended = f" and ended {found.ended:%Y-%m-%d %H:%M}" if found.ended else ""
    lines = [
        found.summary,
        "",
        table(["", "Version", "Users", "Impressions", "Clicks", "Click rate"], rows),
        "",
        *(printable(f"{name}: {one.summary}.") for name, one in found.objectives.items()),
        f"It began {found.started:%Y-%m-%d %H:%M}{ended} UTC, at a share of {100 * found.split.share:g}%.",
        *filter(None, [found.ending]),
    ]
    if found.split.matches and found.split.observed is not None:
        lines.append(f"The split matches: the canary has {found.split.observed:.1%} of the users.")
    if found.more_impressions:
        pace = "" if found.more_hours is None else f", or {found.more_hours:,.1f} hours at this pace"
        lines.append(
            f"If the lift holds, a decision needs at least {found.more_impressions:,} more impressions{pace}."
        )
    return Result(found.model_dump(mode="json"), "\n".join(lines))

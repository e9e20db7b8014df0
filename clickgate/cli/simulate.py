"""`simulate`: logs to try clickgate on."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from clickgate.cli.command import Result, command

app = typer.Typer()


@app.command()
@command
def simulate(
    folder: Annotated[Path, typer.Argument(help="Where to write impressions.csv and ads.csv.")],
    rows: Annotated[int, typer.Option(min=1)] = 100_000,
    days: Annotated[int, typer.Option(min=1)] = 4,
    first_day: Annotated[int, typer.Option(min=0, help="Days after the simulated world began.")] = 0,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    drift: Annotated[bool, typer.Option("--drift", help="Simulate the world after it has shifted.")] = False,
) -> Result:
    """Write simulated logs for the `demo` preset, with each row's true click probability."""
    from clickgate.logs.simulator import START, Simulator

    simulator = Simulator(seed)
    folder.mkdir(parents=True, exist_ok=True)
    log, ads = folder / "impressions.csv", folder / "ads.csv"
    since = START + timedelta(days=first_day)
    simulator.impressions(since, timedelta(days=days), rows, drift=drift).write_csv(log)
    simulator.ads().write_csv(ads)
    return Result({"log": log, "ads": ads, "rows": rows}, f"Wrote {rows:,} impressions to {log}, and {ads}.")

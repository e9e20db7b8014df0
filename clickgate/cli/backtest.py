"""`backtest`: how the loop would have done on the stored log."""

from pathlib import Path
from typing import Annotated

import typer

from clickgate.cli.command import Result, command, table
from clickgate.runtime.terminal import printable

app = typer.Typer()


@app.command()
@command
def backtest(
    workspace: Path,
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE.yaml]", help="Changes to clickgate.yaml.")
    ] = None,
    days: Annotated[int, typer.Option(metavar="N", help="How many of the log's last days to measure.")] = 7,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .png, .svg or .pdf (default: backtest.png in the workspace)."),
    ] = None,
) -> Result:
    """Replay the log a day at a time, and measure each day's champion. Nothing is registered."""
    from clickgate.evaluation.report.days import measured
    from clickgate.objectives.comparing import MEASURE_TITLES
    from clickgate.workflows import backtesting

    found = backtesting.backtest(workspace, file, days=days, plot=plot)
    names = measured({one.day: one for one in found.days})
    rows = [
        (
            one.day,
            one.retrain or "none",
            one.verdict or "-",
            one.champion_from or "-",
            f"{one.rows:,}",
            *("-" if (value := getattr(one, name)) is None else f"{value:.4f}" for name in names),
        )
        for one in found.days
    ]
    header = ("Day", "Retrain", "Verdict", "Champion from", "Rows", *(MEASURE_TITLES[name] for name in names))
    reasons = [printable(f"{one.day}: {one.reason}") for one in found.days if one.verdict != "pass"]
    text = "\n".join([table(header, rows), "", *reasons, f"Plot: {found.plot}"])
    return Result(found.model_dump(mode="json"), text, warnings=found.warnings)

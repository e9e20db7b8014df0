"""`update` and `snapshot`: the FTRL learner."""

from pathlib import Path
from typing import Annotated

import typer

from clickgate.cli.command import Result, command
from clickgate.cli.train import show_verdict
from clickgate.errors import NothingToDoError

app = typer.Typer()


@app.command()
@command
def update(
    workspace: Path,
    restart: Annotated[
        bool, typer.Option("--restart", help="Forget what was learned, and learn every stored partition.")
    ] = False,
) -> Result:
    """Advance the FTRL model over the partitions that it has not learned yet."""
    from clickgate.workflows import online

    done = online.update(workspace, restart=restart)
    data = done.model_dump() | {"seen_through": done.seen_through and done.seen_through.isoformat()}
    if not done.partitions:
        return Result(data, "There are no new partitions to learn.")
    measures = ", ".join(f"{name} {value:.4f}" for name, value in done.progressive.items())
    return Result(
        data,
        f"Learned {done.rows:,} rows from {done.partitions} partition(s); {done.total_rows:,} in all.\n"
        f"Progressive validation: {measures}\n"
        "`clickgate snapshot` puts a frozen copy through the gate.",
        warnings=done.warnings,
    )


@app.command()
@command
def snapshot(workspace: Path) -> Result:
    """Register a frozen snapshot of the FTRL learner, and gate it on later partitions."""
    from clickgate.workflows import online

    try:
        return show_verdict(online.snapshot(workspace))
    except NothingToDoError as reason:
        data = {"version": None, "verdict": "inconclusive", "reason": str(reason)}
        return Result(data, str(reason), reason.exit_status)

"""`follow` and `approve-updates`: the loop that keeps the champion fresh."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from clickgate.cli.command import Result, command, until_interrupted
from clickgate.cli.registry import Actor, Reason

app = typer.Typer()


@app.command()
@command
def follow(
    workspace: Path,
    beside_airflow: Annotated[
        bool, typer.Option("--beside-airflow", help="Leave monitoring, training and promotion to the DAGs.")
    ] = False,
) -> Result:
    """Ingest, publish, learn, gate and promote as events come, until Ctrl-C."""
    from clickgate.workflows.following import loop

    # It publishes every few seconds.
    logging.getLogger("clickgate.feature_repo.publishing").addFilter(
        lambda line: "Publishing" not in line.msg
    )
    with until_interrupted(), loop.follow(workspace, beside_airflow=beside_airflow) as running:
        typer.echo("Following. Ctrl-C stops it.", err=True)
        running.wait()
    return Result({"stopped": True}, "Stopped.")


@app.command()
@command
def approve_updates(
    workspace: Path,
    revoke: Annotated[bool, typer.Option("--revoke", help="Take the approval back.")] = False,
    reason: Reason = "",
    actor: Actor = "",
) -> Result:
    """Let `follow` serve each update of the champion that passes the gate."""
    from clickgate.workflows import promoting

    serving = promoting.approve_updates(workspace, revoke=revoke, reason=reason, actor=actor)
    return Result(serving.model_dump(), serving.summary)

"""`up` and `demo`: Airflow, the service and the dashboards together."""

import logging
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from clickgate.cli.command import Result, command, table, until_interrupted
from clickgate.errors import ClickgateError

logger = logging.getLogger(__name__)

app = typer.Typer()


@app.command()
@command
def up(
    workspace: Path, follow: Annotated[bool, typer.Option("--follow", help="Also start `follow`.")] = False
) -> Result:
    """Start Airflow, the service and the dashboards. Ctrl-C stops them all."""
    from clickgate.cli.stack import servers

    with until_interrupted(), servers.running(workspace, follow=follow) as stack:
        _announce(stack.addresses())
        stack.keep_running()
    return Result({"stopped": True}, "Stopped.")


@app.command()
@command
def demo(
    named_folder: Path | None,
    exit_after: Annotated[bool, typer.Option("--exit", help="Stop everything when the story ends.")] = False,
) -> Result:
    """Run `up` on simulated logs: a model is promoted, the world shifts, and retraining mends it."""
    from clickgate.cli.stack import demo_workspace, servers, story

    workspace = demo_workspace.prepare(named_folder)
    logger.info(f"The demo's workspace is {workspace.root}")
    result = Result({"error": "interrupted"}, "Stopped before the end of the story.", 1)
    with until_interrupted(), servers.running(workspace) as stack:
        _announce(stack.addresses())
        try:
            told = story.tell(workspace, stack)
        except ClickgateError as error:
            if exit_after:
                raise
            # Whatever the visitor did to the story, the servers stay for them to go on with.
            result = Result({"error": str(error)}, f"The story stops here, and the rest is yours. {error}")
        else:
            rows = [
                (name, phase.version, f"{phase.auc:.3f}", ", ".join(phase.drifted) or "nothing")
                for name, phase in told.traffic.items()
            ]
            header = ("Simulated traffic", "Champion", "Served AUC", "Drifted")
            result = Result(asdict(told), table(header, rows))
        if not exit_after:
            _announce(f"{result.text}\n\n{stack.addresses()}")
            result = Result(result.data, "Stopped.")
            stack.keep_running()
    return result


def _announce(text: str) -> None:
    """Print text that is needed before the command ends: to standard output, unless that is for JSON."""
    print(f"\n{text}\n", file=sys.stderr if "--json" in sys.argv else sys.__stdout__, flush=True)

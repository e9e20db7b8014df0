"""`up` and `demo`: Airflow, the service and the dashboards together."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command
from clickgate.progress import say

if TYPE_CHECKING:
    from clickgate.workspace import Workspace

app = typer.Typer()


@app.command()
@command
def up(workspace: "Workspace") -> Result:
    """Start Airflow, the service and the dashboards. Ctrl-C stops them all."""
    from clickgate.cli.stack.servers import announce, running, until_interrupted

    with until_interrupted(), running(workspace) as stack:
        announce(stack.addresses())
        stack.watch()
    return Result({"stopped": True}, "Stopped.")


@app.command()
@command
def demo(
    named_folder: Path | None,
    exit_after: Annotated[bool, typer.Option("--exit", help="Stop everything when the story ends.")] = False,
) -> Result:
    """Run `up` on simulated logs: a model is promoted, the world shifts, and retraining mends it."""
    from clickgate.cli.stack import demo_workspace, story
    from clickgate.cli.stack.servers import announce, running, until_interrupted

    workspace = demo_workspace.prepare(named_folder)
    say(f"The demo's workspace is {workspace.root}")
    result = Result({"error": "interrupted"}, "Stopped before the end of the story.", 1)
    with until_interrupted(), running(workspace) as stack:
        announce(stack.addresses())
        result = story.tell(workspace, stack)
        if not exit_after:
            announce(f"{result.text}\n\n{stack.addresses()}")
            result = Result(result.data, "Stopped.")
            stack.watch()
    return result

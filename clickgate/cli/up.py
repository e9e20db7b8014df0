"""`up` and `demo`: Airflow, the service and the dashboards together."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from clickgate.cli.command import Result, command, table
from clickgate.errors import ClickgateError

logger = logging.getLogger(__name__)

app = typer.Typer()


@app.command()
@command
def up(workspace: Path) -> Result:
    """Start Airflow, the service and the dashboards. Ctrl-C stops them all."""
    from clickgate.cli.stack import servers

    with _until_interrupted(), servers.running(workspace) as stack:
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
    with _until_interrupted(), servers.running(workspace) as stack:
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


@contextmanager
def _until_interrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM both end the block, quietly, even where the shell had them ignored."""
    numbers = (signal.SIGINT, signal.SIGTERM)
    earlier = [signal.signal(number, signal.default_int_handler) for number in numbers]
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in zip(numbers, earlier, strict=True):
            signal.signal(number, handler)


def _announce(text: str) -> None:
    """Print text that is needed before the command ends: to standard output, unless that is for JSON."""
    print(f"\n{text}\n", file=sys.stderr if "--json" in sys.argv else sys.__stdout__, flush=True)

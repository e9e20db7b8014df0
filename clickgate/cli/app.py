"""The `clickgate` command: every module's commands, in the order of the job."""

from typing import Annotated

import typer

from clickgate.cli import (
    backtest,
    batches,
    compare,
    dataset,
    erase,
    experiment,
    follow,
    ingest,
    init,
    monitor,
    online,
    predict,
    registry,
    serve,
    train,
    up,
    upkeep,
    workbench,
)
from clickgate.cli.command import AsJson, Folder, Options
from clickgate.runtime.importing import claim_process
from clickgate.runtime.progress import show_progress
from clickgate.runtime.release import VERSION

app = typer.Typer(
    help="From raw click logs to a small, fast, gated and monitored model.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for _module in (
    init,
    ingest,
    batches,
    erase,
    dataset,
    train,
    online,
    follow,
    compare,
    workbench,
    backtest,
    predict,
    registry,
    serve,
    monitor,
    experiment,
    up,
    upkeep,
):
    app.add_typer(_module.app)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"clickgate {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    folder: Folder = None,
    as_json: AsJson = False,
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the release.")
    ] = False,
) -> None:
    show_progress()
    context.obj = Options(folder, as_json)


def main() -> None:
    claim_process()
    app(prog_name="clickgate")

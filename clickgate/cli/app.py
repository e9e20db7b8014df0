"""The `clickgate` command: every module's commands, in the order of the job."""

from typing import Annotated

import typer

from clickgate import __version__
from clickgate.cli import (
    compare,
    doctor,
    ingest,
    init,
    monitor,
    predict,
    registry,
    retention,
    serve,
    simulate,
    stack,
    train,
    update,
)
from clickgate.cli.command import AsJson, Folder, Options
from clickgate.folders import make_importable
from clickgate.importing import exit_quickly

app = typer.Typer(
    help="From raw click logs to a small, fast, gated and monitored model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _module in (
    init,
    simulate,
    ingest,
    train,
    update,
    compare,
    predict,
    registry,
    serve,
    monitor,
    retention,
    stack,
    doctor,
):
    app.add_typer(_module.app)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"clickgate {__version__}")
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
    make_importable()
    context.obj = Options(folder, as_json)


def main() -> None:
    exit_quickly()
    app(prog_name="clickgate")

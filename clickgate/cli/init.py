"""`init`: make a workspace."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from clickgate.cli.command import Result, command
from clickgate.errors import InputError

app = typer.Typer()


@app.command()
@command
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The workspace to make.")],
    preset: Annotated[str | None, typer.Option(help="avazu, criteo, demo or kuairand.")] = None,
    source: Annotated[
        str | None, typer.Option("--from", metavar="FILE", help="A log to infer the columns from.")
    ] = None,
    label: Annotated[str | None, typer.Option(metavar="COL", help="With --from: the label.")] = None,
    time: Annotated[str | None, typer.Option(metavar="COL", help="With --from: the time.")] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="With --from: leave this out. Repeatable.")
    ] = None,
    task: Annotated[
        Literal["binary", "regression"] | None,
        typer.Option(help="With --from (default: as the label suggests)."),
    ] = None,
) -> Result:
    """Make a workspace, from a preset or from a log of your own."""
    from clickgate.config.loading import CONFIG_FILE, PRESETS, preset_text
    from clickgate.workspace import Workspace

    if (preset is None) == (source is None):
        raise InputError(f"Give either --from FILE or --preset NAME ({', '.join(PRESETS)}).")
    made = {"workspace": folder.resolve(), "config": folder.resolve() / CONFIG_FILE}
    if source is None:
        if label or time or exclude or task:
            raise InputError(
                "--label, --time, --exclude and --task go with --from; a preset sets them itself."
            )
        Workspace.create(folder, preset_text(str(preset)))
        return Result(made, f"Wrote {made['config']}.")

    from clickgate.logs.inference import Hints, infer

    proposal = infer(source, Hints(label, time, exclude or (), task))
    Workspace.create(folder, proposal.as_yaml())
    decided = {"settings": proposal.settings, "left_out": proposal.left_out, "questions": proposal.questions}
    return Result(made | decided, f"{proposal.summary()}\nWrote {made['config']}.")

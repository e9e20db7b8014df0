"""`init`: make a workspace."""

from pathlib import Path
from typing import Annotated

import typer

from clickgate.cli.command import Result, command

app = typer.Typer()


@app.command()
@command
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The workspace to make.")],
    preset: Annotated[str, typer.Option(help="avazu, criteo, demo or kuairand.")],
) -> Result:
    """Make a workspace from a preset."""
    from clickgate.config.loading import CONFIG_FILE, preset_text
    from clickgate.workspace import Workspace

    workspace = Workspace.create(folder, preset_text(preset))
    path = workspace.root / CONFIG_FILE
    return Result({"workspace": workspace.root, "config": path}, f"Wrote {path}.")

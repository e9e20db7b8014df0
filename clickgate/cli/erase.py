"""`erase` and `drop-column`: taking personal data out of a workspace."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command
from clickgate.errors import InputError
from clickgate.runtime.terminal import printable

if TYPE_CHECKING:
    from clickgate.workflows.erasing import ErasureReport

app = typer.Typer()
Reason = Annotated[str, typer.Option(help="Why, for the ledger.")]
Actor = Annotated[str, typer.Option(help="Who, for the ledger (default: your login).", show_default=False)]


@app.command()
@command
def erase(
    workspace: Path,
    column: Annotated[str, typer.Argument(help="The column that says whose a row is, such as user_id.")],
    reason: Reason,
    values: Annotated[list[str] | None, typer.Argument(help="The values whose rows must go.")] = None,
    listed: Annotated[
        typer.FileText | None,
        typer.Option(
            "--from", encoding="utf-8-sig", help="A UTF-8 file of values, one a line; - reads input."
        ),
    ] = None,
    actor: Actor = "",
) -> Result:
    """Take a person's or a bot's rows out of every store, and keep them out. This cannot be undone."""
    from clickgate.workflows import erasing

    try:
        given = [*(values or ()), *(line for line in listed or () if line.strip())]
    except UnicodeDecodeError:
        raise InputError("The file of --from is not UTF-8. Save it as that; nothing was erased.") from None
    return _shown(erasing.erase(workspace, column, *given, reason=reason, actor=actor))


@app.command()
@command
def drop_column(
    workspace: Path,
    column: Annotated[str, typer.Argument(help="A column that no setting and no kept version reads.")],
    reason: Reason,
    actor: Actor = "",
) -> Result:
    """Take a column out of the stored log, side tables and predictions. The rows stay."""
    from clickgate.workflows import erasing

    return _shown(erasing.drop_column(workspace, column, reason=reason, actor=actor))


def _shown(erased: "ErasureReport") -> Result:
    text = "\n".join(map(printable, erased.summary.split("\n")))
    return Result(erased.model_dump(mode="json"), text, 1 if erased.unchanged_files else 0, erased.warnings)

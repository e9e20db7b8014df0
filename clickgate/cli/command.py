"""What every command shares: `-C`, `--json`, where output goes, and how failures become an exit status."""

import functools
import inspect
import json
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from clickgate.errors import ClickgateError
from clickgate.runtime.failures import explained
from clickgate.runtime.terminal import printable


def path(text: str) -> Path:
    """Python reads a blank path, such as an unset shell variable leaves, as the current folder."""
    if not str(text).strip():
        raise typer.BadParameter("it is blank")
    return Path(text)


Folder = Annotated[
    Path | None, typer.Option("-C", parser=path, metavar="DIR", help="The workspace (default: here).")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@dataclass(frozen=True)
class Result:
    data: Mapping[str, Any]
    """Printed with `--json`."""
    text: str
    """Printed without it."""
    exit_status: int = 0
    warnings: Sequence[str] = ()
    """Printed on standard error in either case."""


@dataclass(frozen=True)
class Options:
    folder: Path | None = None
    as_json: bool = False


def command(function: Callable[..., Result]) -> Callable[..., None]:
    """Make `function` a Typer command.

    A parameter named `workspace` receives its folder, and one named `named_folder` what `-C` gave.
    """
    parameters = inspect.signature(function).parameters
    own = [parameter for name, parameter in parameters.items() if name not in ("workspace", "named_folder")]
    for parameter in own:
        kind, *options = get_args(parameter.annotation) or [parameter.annotation]
        if options and Path in (kind, *get_args(kind)):
            options[0].parser = path

    @functools.wraps(function)
    def run(*, context_: typer.Context, folder_: Path | None, json_: bool, **arguments: Any) -> None:
        outer = context_.find_object(Options) or Options()
        as_json = json_ or outer.as_json
        try:
            # Libraries print as they please; standard output is for the result alone.
            with redirect_stdout(sys.stderr), explained():
                folder = folder_ or outer.folder
                if "named_folder" in parameters:
                    arguments["named_folder"] = folder
                if "workspace" in parameters:
                    arguments["workspace"] = folder or Path()
                result = function(**arguments)
        except ClickgateError as failure:
            typer.echo(f"Error: {failure}", err=True)
            result = Result({"error": str(failure)}, "", failure.exit_status)
        for warning in result.warnings:
            typer.echo(f"Warning: {printable(warning)}", err=True)
        if as_json:
            typer.echo(json.dumps(result.data, default=str))
        elif result.text:
            typer.echo(result.text)
        raise typer.Exit(result.exit_status)

    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    shared = [
        keyword("context_", annotation=typer.Context),
        keyword("folder_", annotation=Folder, default=None),
        keyword("json_", annotation=AsJson, default=False),
    ]
    run.__dict__["__signature__"] = inspect.Signature([*own, *shared])
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *shared)}
    return run


@contextmanager
def until_interrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM both end the block, quietly, even where the shell had them ignored."""
    numbers = (signal.SIGINT, signal.SIGTERM)
    earlier = [signal.signal(number, signal.default_int_handler) for number in numbers]
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in zip(numbers, earlier, strict=True):
            signal.signal(number, handler)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned plain text. Cells are never read as markup."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

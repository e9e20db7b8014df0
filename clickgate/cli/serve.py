"""`serve`, `package` and `export`: the ways to put a version to work."""

import contextlib
import signal
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from clickgate.cli.command import Result, command
from clickgate.errors import ClickgateError
from clickgate.runtime.waiting import wait_until

app = typer.Typer()


@app.command()
@command
def serve(
    workspace: Path,
    port: Annotated[int | None, typer.Option(min=1, max=65_535, help="Default: serving.port.")] = None,
    host: Annotated[
        str | None, typer.Option(help="Default: serving.host. Beyond loopback, set CLICKGATE_TOKEN.")
    ] = None,
) -> Result:
    """Serve the champion over HTTP, following promotions and rollbacks, until Ctrl-C."""
    from clickgate.workflows import serving

    with serving.serve(workspace, host=host, port=port) as server:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, _interrupt)
        typer.echo(f"Serving on {server.url}", err=True)
        with contextlib.suppress(KeyboardInterrupt):
            wait_until(lambda: server.process.poll() is not None)
            raise ClickgateError("The service stopped by itself; the lines above say why.")
    return Result({"url": server.url}, "Stopped.")


@app.command()
@command
def package(workspace: Path, version: Annotated[str, typer.Argument(metavar="VERSION")]) -> Result:
    """Build and smoke-test a Bento that is pinned to a version which passed the gate, and stands alone."""
    from clickgate.workflows import serving

    built = serving.package(workspace, version)
    text = f"Built {built.tag}. Copy {built.folder} anywhere, and start it with `bentoml serve FOLDER`."
    return Result(asdict(built), text)


@app.command()
@command
def export(
    workspace: Path,
    version: Annotated[str, typer.Argument(metavar="VERSION")],
    file: Annotated[Path, typer.Argument(metavar="FILE.onnx|FOLDER")],
    native: Annotated[
        bool, typer.Option("--native", help="Write a library with a C interface, and its features.")
    ] = False,
    cpu: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For x86-64-v2, x86-64-v3 (the default), x86-64-v4 or native."),
    ] = None,
) -> Result:
    """Write a version for servers without Python: as one standard ONNX file, or as a native library."""
    from clickgate.workflows import exporting

    done = exporting.export(workspace, version, file, native=native, cpu=cpu)
    lines = [f"Wrote {done.version} to {done.file}. Its inputs are described in {done.description}."]
    lines += [f"`make -C {file}` builds its example."] if native else []
    if done.verdict != "pass":
        lines.append(f"Note that the gate's verdict on {done.version} is {done.verdict}.")
    return Result(done.model_dump(), "\n".join(lines), warnings=done.warnings)


def _interrupt(*_: object) -> None:
    # A second signal must not cut short the workers' flush of the prediction log.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt

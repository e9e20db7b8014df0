"""`serve` and `package`: the BentoML service."""

import contextlib
import signal
from typing import TYPE_CHECKING, Annotated

import typer

from clickgate.cli.command import Result, command
from clickgate.errors import ClickgateError, RefusedError

if TYPE_CHECKING:
    from clickgate.workspace import Workspace

app = typer.Typer()


@app.command()
@command
def serve(
    workspace: "Workspace",
    port: Annotated[int | None, typer.Option(min=1, max=65_535, help="Default: serving.port.")] = None,
    host: Annotated[
        str | None, typer.Option(help="Default: serving.host. Beyond loopback, set CLICKGATE_TOKEN.")
    ] = None,
) -> Result:
    """Serve the champion over HTTP, following promotions and rollbacks, until Ctrl-C."""
    from clickgate.config.loading import override
    from serving import process

    given = {name: value for name, value in (("host", host), ("port", port)) if value is not None}
    settings = override(workspace.config, {"serving": given} if given else {}).serving
    _ = workspace.ledger, workspace.files  # a wrong address is better reported here than by a worker
    with process.started(workspace, settings.host, settings.port) as server:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, _interrupt)
        typer.echo(f"Serving on {server.url}", err=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.process.wait()
            raise ClickgateError("The service stopped by itself; the lines above say why.")
    return Result({"url": server.url}, "Stopped.")


@app.command()
@command
def package(workspace: "Workspace", version: Annotated[str, typer.Argument(metavar="VERSION")]) -> Result:
    """Build and smoke-test a Bento that is pinned to a version which passed the gate, and stands alone."""
    from clickgate.registry import deployments, verdicts, versions
    from serving import packaging, smoke

    name = versions.get(workspace, version).name
    judged = verdicts.latest(workspace, name)
    promoted = any(deployment.state.champion == name for deployment in deployments.history(workspace))
    if not promoted and (judged is None or judged.outcome != "pass"):
        raise RefusedError(f"{name} has neither passed the gate nor been a champion, so it is not packaged.")
    tag = packaging.build(workspace, name, pinned=True)
    smoke.smoke_test(workspace, name, tag)
    folder = packaging.folder(workspace, tag)
    text = f"Built {tag}. Copy {folder} anywhere, and start it with `bentoml serve FOLDER`."
    return Result({"version": name, "tag": tag, "folder": folder}, text)


def _interrupt(*_: object) -> None:
    # A second signal must not cut short the workers' flush of the prediction log.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt

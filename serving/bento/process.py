"""Runs the service under BentoML's supervisor, and leaves nothing behind."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import httpx

from clickgate.config.serving import Serving
from clickgate.errors import ClickgateError, InputError
from clickgate.runtime.children import child
from clickgate.runtime.loopback import is_loopback
from clickgate.serving import environment
from clickgate.serving.access import TOKEN_VARIABLE
from clickgate.storage.stores import Storage

SERVICE = "clickgate.serving.service:Clickgate"
START_SECONDS = 300


@dataclass(frozen=True)
class RunningService:
    url: str
    process: subprocess.Popen[str]

    def wait_until_ready(self) -> None:
        """Wait until it has loaded its champion and answers requests."""
        if not wait_until_ready(self):
            raise ClickgateError("The service did not become ready: it has no champion, or it has stopped.")


@contextmanager
def started(
    storage: Storage,
    serving: Serving,
    host: str = "127.0.0.1",
    port: int = 0,
    *,
    variables: Mapping[str, str] = {},
    output: IO[Any] | None = None,
) -> Iterator[RunningService]:
    """Start the installed service. Port 0 takes any free one."""
    if not is_loopback(host) and not {**os.environ, **variables}.get(TOKEN_VARIABLE):
        raise InputError(f"Listening on {host} needs a token: set the environment variable {TOKEN_VARIABLE}.")
    port = _claim(host, port)
    command = [sys.executable, "-m", "bentoml", "serve", SERVICE, "--host", host, "--port", str(port)]
    # BentoML empties its metrics folder at every start, so each server gets a home of its own.
    with tempfile.TemporaryDirectory(prefix="clickgate-serve-") as home:
        settings = {
            "BENTOML_HOME": home,
            environment.WORKSPACE: str(storage.root),
            environment.WORKERS: str(serving.workers),
            **variables,
        }
        output = output or sys.__stderr__
        with child(command, environment=settings, folder=Path(home), stdout=output, stderr=output) as process:
            yield RunningService(f"http://{f'[{host}]' if ':' in host else host}:{port}", process)


def require_ready(server: RunningService, output: Path) -> None:
    """Wait until it is ready, or raise with the reason that its `output` gives."""
    if not wait_until_ready(server):
        lines = output.read_text(errors="replace").splitlines()
        reason = next((line for line in lines if line.startswith(environment.FAILED_START)), None)
        raise ClickgateError(reason or "\n".join(["The service did not start:", *lines[-12:]]))


def wait_until_ready(server: RunningService) -> bool:
    deadline = time.monotonic() + START_SECONDS
    with httpx.Client(trust_env=False, timeout=1) as client:
        while server.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                if client.get(f"{server.url}/readyz").is_success:
                    return True
            time.sleep(0.1)
    return False


def _claim(host: str, port: int) -> int:
    """Return the port if it is free, or any free one for 0. BentoML would fail with a traceback."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        problem = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InputError(f"Cannot listen on {host}, port {port}: {problem}. Choose another.") from None

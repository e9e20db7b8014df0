"""A Ray cluster whose nodes each have one CPU, an address and a working folder of their own.

A Ray head listens on every interface and calls a cloud's metadata address. So a cluster is started only in a
network namespace that has nothing but loopback.
"""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from clickgate.runtime.children import child, free_port

_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "GLOO_SOCKET_IFNAME": "lo", "PYTHONUNBUFFERED": "1"}
_STARTED = "Ray runtime started"


def is_isolated() -> bool:
    return [name for name, state in psutil.net_if_stats().items() if state.isup] == ["lo"]


def isolating_command() -> list[str] | None:
    """What to put before a command to run it in such a namespace. None if this machine cannot make one."""
    as_user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    command = ["unshare", "--net", *as_user, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    works = shutil.which("unshare") and not subprocess.run([*command, "true"], capture_output=True).returncode
    return command if works else None


class Cluster:
    def __init__(self, folder: Path, running: ExitStack) -> None:
        self._folder, self._running, self._port = folder, running, free_port()
        self._nodes: list[subprocess.Popen[str]] = []
        self.address = f"127.0.0.2:{self._port}"
        self.client_address = f"ray://127.0.0.2:{free_port()}"

    def add_node(self, cores: Sequence[int] = ()) -> None:
        """The first is the head. With `cores`, all its processes keep to those."""
        number = len(self._nodes)
        (folder := self._folder / f"node-{number}").mkdir()
        head = [
            "--head",
            f"--port={self._port}",
            f"--ray-client-server-port={self.client_address.rpartition(':')[2]}",
            "--include-dashboard=false",
            f"--temp-dir={self._folder / 'ray'}",
        ]
        command = [
            *(["taskset", "--cpu-list", ",".join(map(str, cores))] if cores else []),
            *(str(Path(sys.executable).with_name("ray")), "start", "--block", "--num-cpus=1"),
            *(f"--node-ip-address=127.0.0.{number + 2}", f"--object-store-memory={1 << 30}"),
            *(f"--min-worker-port={20_000 + 1_000 * number}", f"--max-worker-port={20_999 + 1_000 * number}"),
            "--dashboard-agent-listen-port=0",
            *([f"--address={self.address}"] if number else head),
        ]
        log, environment = folder / "log", _ENVIRONMENT | {"TMPDIR": str(folder)}
        with log.open("w") as out:
            node = child(command, environment=environment, folder=folder, stdout=out, stderr=out)
            self._nodes.append(self._running.enter_context(node))
        while _STARTED not in log.read_text():
            if self._nodes[-1].poll() is not None:
                raise RuntimeError(f"Ray did not start: {log.read_text()}")
            time.sleep(0.1)

    def processes_of_last_node(self) -> list[psutil.Process]:
        return psutil.Process(self._nodes[-1].pid).children(recursive=True)

    def kill_last_node(self) -> None:
        """All its processes at once, as when a machine loses power."""
        _kill(self.processes_of_last_node())

    def kill_all(self) -> None:
        for node in (node for node in self._nodes if node.poll() is None):
            with suppress(psutil.NoSuchProcess):
                _kill(psutil.Process(node.pid).children(recursive=True))


def _kill(doomed: Sequence[psutil.Process]) -> None:
    for stop in (psutil.Process.suspend, psutil.Process.kill):
        for process in doomed:
            with suppress(psutil.Error):
                stop(process)


@contextmanager
def running() -> Iterator[Cluster]:
    """It has no node yet. This process, and those that it starts, get the cluster's token."""
    if not is_isolated():
        raise RuntimeError("Ray is started only in a network namespace that has nothing but loopback.")
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex())
    # Short, since Ray keeps sockets in it.
    with tempfile.TemporaryDirectory(prefix="ray-") as folder, ExitStack() as nodes:
        cluster = Cluster(Path(folder), nodes)
        try:
            yield cluster
        finally:
            cluster.kill_all()  # asked to stop, a node takes twenty seconds

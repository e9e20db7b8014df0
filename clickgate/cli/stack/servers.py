"""Starts a workspace's servers, watches them, and stops them together."""

import logging
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import httpx

from clickgate.cli.stack.airflow import COMMAND, USER, WORKERS, Airflow, Client
from clickgate.errors import ClickgateError, InputError
from clickgate.monitoring import dashboard
from clickgate.runtime.children import ask_to_stop, child, clickgate_command
from clickgate.workflows import worker_folders
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace

logger = logging.getLogger(__name__)

_START_SECONDS = 600
Found = TypeVar("Found")


class Stack:
    """The running servers of one workspace: Airflow's four, the service and the dashboards."""

    def __init__(self, workspace: Workspace, cleanup: ExitStack) -> None:
        self._workspace, self._cleanup = workspace, cleanup
        self._processes: dict[str, subprocess.Popen[str]] = {}
        self.airflow = Airflow.of(workspace)
        self.service_url = f"http://127.0.0.1:{workspace.config.serving.port}"

    def start(self, *, follow: bool) -> None:
        workspace, settings = self._workspace, self.airflow.environment
        logger.info("Starting Airflow, the service and the dashboards")
        worker_folders.mark(workspace.root, tasks_run_here=True)  # a task may start before the first parse
        self._start("service", clickgate_command("-C", workspace.root, "serve"))
        self._start("dashboards", dashboard.ui_command(workspace.storage, workspace.config.monitoring.port))
        if self._start("database", [*COMMAND, "db", "migrate"], settings).wait():
            raise self._stopped("database")
        del self._processes["database"]
        self._start("api-server", [*COMMAND, "api-server"], settings)
        self.wait_for("Airflow", lambda: _answers(f"{self.airflow.url}/api/v2/monitor/health"))
        for name, arguments in WORKERS.items():
            self._start(name, [*COMMAND, *arguments], settings)
        if follow:
            self._start("follow", clickgate_command("-C", workspace.root, "follow", "--beside-airflow"))
        self.wait_for("the DAGs", Client(self.airflow).dags)
        self.wait_for("the service", lambda: _answers(f"{self.service_url}/livez"))
        self.wait_for(
            "the dashboards", lambda: _answers(f"http://127.0.0.1:{workspace.config.monitoring.port}")
        )

    def addresses(self) -> str:
        passwords = self.airflow.passwords
        others = "".join(
            f"            (user {name}, password {passwords[name]}, role {role})\n"
            for name, role in self.airflow.roles.items()
            if name != USER
        )
        return (
            f"Airflow     {self.airflow.url}  (user {USER}, password {passwords[USER]})\n{others}"
            f"Service     {self.service_url}\n"
            f"Dashboards  {dashboard.address(self._workspace.config.monitoring)}\n"
            f"Logs        {self._workspace.storage.state('logs')}\n"
            "Ctrl-C stops them all."
        )

    def wait_for(self, what: str, look: Callable[[], Found | None], seconds: float = _START_SECONDS) -> Found:
        """Call `look` until it returns a true value, and return that. It is an error if a server stops."""
        deadline = time.monotonic() + seconds
        while not (found := look()):
            if time.monotonic() > deadline:
                raise ClickgateError(
                    f"Gave up waiting for {what}; see {self._workspace.storage.state('logs')}."
                )
            self._pause()
        return found

    def keep_running(self) -> None:
        """Wait until a server stops, which is an error."""
        while True:
            self._pause()

    def ask_all_to_stop(self) -> None:
        for process in self._processes.values():
            ask_to_stop(process)

    def _pause(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                raise self._stopped(name)
        time.sleep(1)

    def _start(
        self, name: str, command: Sequence[str], environment: Mapping[str, str] | None = None
    ) -> "subprocess.Popen[str]":
        log = self._cleanup.enter_context((self._workspace.storage.state("logs") / f"{name}.log").open("w"))
        process = child(command, environment=environment, folder=self._workspace.root, stdout=log, stderr=log)
        self._processes[name] = self._cleanup.enter_context(process)
        return self._processes[name]

    def _stopped(self, name: str) -> ClickgateError:
        log = self._workspace.storage.state("logs") / f"{name}.log"
        last_lines = "\n".join(log.read_text(errors="replace").splitlines()[-15:])
        return ClickgateError(f"The {name} process stopped. The end of {log}:\n{last_lines}")


@workflow
@contextmanager
def running(workspace: Workspace, *, follow: bool = False) -> Iterator[Stack]:
    """Start the workspace's servers, wait until they answer, and stop them when the block ends."""
    config = workspace.config
    for section in ("airflow", "serving", "monitoring"):
        if not is_free(port := getattr(config, section).port):
            raise InputError(f"Port {port} is in use. Stop what holds it, or set {section}.port.")
    with ExitStack() as cleanup:
        stack = Stack(workspace, cleanup)
        try:
            stack.start(follow=follow)
            yield stack
        finally:
            logger.info("Stopping")
            stack.ask_all_to_stop()


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def _answers(url: str) -> bool:
    try:
        return httpx.get(url, timeout=10, trust_env=False).status_code < httpx.codes.INTERNAL_SERVER_ERROR
    except httpx.TransportError:
        return False

"""One real Airflow for several workspaces, behind a proxy with a path prefix; and a webhook's far end."""

import subprocess
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from clickgate.cli.stack.airflow import COMMAND, WORKERS, Airflow, Client
from clickgate.config.loading import WORKSPACES_VARIABLE
from clickgate.runtime.children import child, free_port
from tests.serving.rig import eventually

PREFIX = "/tools/airflow"
TRAINING_STEPS = ("Building the data set", "Training deepfwfm", "and compiling", "Judging on the holdout")
"""What each step of `train_model` logs, once."""
ADMIN = SimpleNamespace(name="admin", may_read=lambda dag: True, may_start=lambda dag: True)
"""Stands for the pages' `Visitor` where they are served without Airflow."""


@contextmanager
def hosted(app):
    """The address of an ASGI application, served from a thread."""
    port = free_port()
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_config=None))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        eventually(lambda: server.started)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        thread.join()


def webhook(messages):
    async def take(request):
        messages.append((await request.json())["text"])
        return Response()

    return Starlette(routes=[Route("/", take, methods=["POST"])])


def _proxy(upstream):
    """Passes on what is under `PREFIX`, as Airflow's manual has nginx do, and nothing else."""
    transport = httpx.AsyncHTTPTransport()

    async def forward(request):
        address = httpx.URL(
            upstream, raw_path=request.scope["raw_path"] + b"?" + request.scope["query_string"]
        )
        sent = httpx.Request(
            request.method, address, headers=request.headers.raw, content=await request.body()
        )
        try:
            reply = await transport.handle_async_request(sent)
        except httpx.TransportError:
            return Response(status_code=502)
        passed = Response(b"".join([part async for part in reply.aiter_raw()]), reply.status_code)
        passed.raw_headers = [
            (k.lower(), v) for k, v in reply.headers.raw if k.lower() != b"transfer-encoding"
        ]
        return passed

    return Starlette(routes=[Route(PREFIX + "/{rest:path}", forward, methods=["GET", "POST", "PATCH"])])


@contextmanager
def airflow_for(*workspaces, settings=None, prepare=()):
    """The proxied Airflow, and a client of it. Its logs are in the first workspace's `state/logs`.

    `settings` are further environment variables. `prepare` is a command to run once the database exists.
    """
    own = Airflow.of(workspaces[0])
    with ExitStack() as cleanup:
        url = cleanup.enter_context(hosted(_proxy(own.url))) + PREFIX
        environment = own.environment | {
            WORKSPACES_VARIABLE: ":".join(str(workspace.root) for workspace in workspaces),
            "AIRFLOW__API__BASE_URL": url,
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{own.url}{PREFIX}/execution/",
            "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
            **(settings or {}),
        }

        def start(name, *arguments):
            log = cleanup.enter_context((workspaces[0].storage.state("logs") / f"{name}.log").open("w"))
            command = [*COMMAND, *arguments]
            return cleanup.enter_context(
                child(command, environment=environment, stdout=log, stderr=subprocess.STDOUT)
            )

        assert start("database", "db", "migrate").wait() == 0
        assert not prepare or start("prepare", *prepare).wait() == 0
        start("api-server", "api-server")
        for name, arguments in WORKERS.items():
            start(name, *arguments)
        patiently(lambda: httpx.get(f"{url}/api/v2/monitor/health", timeout=60, trust_env=False).is_success)
        airflow = replace(own, url=url, environment=environment)
        client = Client(airflow)
        patiently(client.dags)
        yield airflow, client


def patiently(condition, seconds=600):
    return eventually(lambda: condition() or threading.Event().wait(1.5), seconds=seconds)


def ended(api, run, seconds=600):
    """The run once it has ended, with its `tasks`' states and the `errors` that they left for the pages."""
    path = f"dags/{run['dag_id']}/dagRuns/{run['dag_run_id']}"
    patiently(lambda: api.call("GET", path)["state"] in ("success", "failed"), seconds)
    found = api.call("GET", f"{path}/taskInstances")["task_instances"]
    tasks = {task["task_id"]: task["state"] for task in found}
    errors = [
        api.call("GET", f"{path}/taskInstances/{name}/xcomEntries/error")["value"]
        for name, state in tasks.items()
        if state == "failed"
    ]
    return api.call("GET", path) | {"tasks": tasks, "errors": " ".join(errors)}


def question_of(api, run, first_workspace, seconds=600):
    """The run's question, once it may be answered.

    Airflow fails a task whose answer comes before its scheduler has seen the task's process end.
    """

    def waiting():
        return [task for task in api.awaiting_approval() if task["dag_run_id"] == run["dag_run_id"]]

    (task,) = patiently(waiting, seconds)
    log = first_workspace.storage.state("logs") / "scheduler.log"
    seen = "TaskInstance Finished: dag_id={dag_id}, task_id={task_id}, run_id={dag_run_id}".format(**task)
    patiently(lambda: seen in log.read_text())
    return task

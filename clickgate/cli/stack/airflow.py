"""A workspace's own Airflow: its settings, its processes, and a client of its REST API."""

import hmac
import json
import secrets
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from clickgate.config.addresses import with_environment
from clickgate.config.loading import WORKSPACES_VARIABLE
from clickgate.errors import ClickgateError, InputError
from clickgate.runtime.folders import folder_of
from clickgate.storage.files import whole_file
from clickgate.workflows.workspace import Workspace

USER = "admin"
_ATTEMPTS = 5
_ENDED = ("success", "failed")
_WAITING = ["awaiting_input", "deferred"]
COMMAND = (sys.executable, "-m", "airflow")
# `airflow standalone` would listen on every interface, and so would the servers of logs.
WORKERS = {
    "scheduler": ("scheduler", "--skip-serve-logs"),
    "dag-processor": ("dag-processor",),
    "triggerer": ("triggerer", "--skip-serve-logs"),
}


@dataclass(frozen=True)
class Airflow:
    """Where a workspace's own Airflow listens, who may sign in, and the environment of its processes."""

    url: str
    passwords: dict[str, str]
    """Each user's password, by the user's name."""
    roles: dict[str, str]
    environment: dict[str, str]

    @classmethod
    def of(cls, workspace: Workspace) -> "Airflow":
        home, port = workspace.storage.state("airflow"), workspace.config.airflow.port
        url, database = f"http://127.0.0.1:{port}", workspace.config.stores.airflow
        if USER in workspace.config.airflow.users:
            raise InputError(f"airflow.users names {USER}, who always exists. Leave that line out.")
        roles: dict[str, str] = {USER: "admin", **workspace.config.airflow.users}
        users = ",".join(f"{name}:{role}" for name, role in sorted(roles.items()))
        passwords = home / "passwords.json"
        signing_key = _secrets(home / "signing-key.json", ["key"], 64)["key"]
        settings: dict[str, dict[str, object]] = {
            "core": {
                "dags_folder": folder_of("dags"),
                "plugins_folder": folder_of("dags") / "plugins",
                "load_examples": False,
                "executor": "LocalExecutor",
                "parallelism": 4,
                "dags_are_paused_at_creation": False,
                "execution_api_server_url": f"{url}/execution/",
                "simple_auth_manager_users": users,
                "simple_auth_manager_passwords_file": passwords,
                "dagbag_import_timeout": 120,
            },
            "database": {
                "sql_alchemy_conn": with_environment(database, "stores.airflow")
                if database
                else f"sqlite:///{home / 'airflow.db'}"
            },
            "api": {
                "host": "127.0.0.1",
                "port": port,
                "base_url": url,
                "workers": 1,
                "secret_key": signing_key,
            },
            # A token carries its user's role, so a change to the users must end every earlier sign-in.
            "api_auth": {"jwt_secret": hmac.new(signing_key.encode(), users.encode(), "sha512").hexdigest()},
            # Training shares this machine, and a task that the API keeps waiting for 5 seconds would fail.
            # A worker may notice its task's end only at its next heartbeat, and Airflow loses an approval
            # that is given before then. So heartbeats are five times as frequent, and as many more may fail.
            "workers": {
                "execution_api_timeout": 60,
                "min_heartbeat_interval": 1,
                "max_failed_heartbeats": 15,
            },
            "logging": {"base_log_folder": home / "logs"},
            "dag_processor": {"parsing_processes": 1, "dag_file_processor_timeout": 180},
        }
        environment = {
            f"AIRFLOW__{section}__{key}".upper(): str(value)
            for section, values in settings.items()
            for key, value in values.items()
        }
        environment |= {"AIRFLOW_HOME": str(home), WORKSPACES_VARIABLE: str(workspace.root)}
        return cls(url, _secrets(passwords, roles, 12), roles, environment)


class Client:
    """Calls Airflow's REST API as one user."""

    def __init__(self, airflow: Airflow, user: str = USER) -> None:
        self.http = httpx.Client(base_url=airflow.url, timeout=60, trust_env=False)
        login = self.http.post("/auth/token", json={"username": user, "password": airflow.passwords[user]})
        self.http.headers["Authorization"] = f"Bearer {login.raise_for_status().json()['access_token']}"

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        # On SQLite, Airflow fails one of two writes that reach it together, and rolls that one back.
        for _ in range(_ATTEMPTS):
            reply = self.http.request(method, f"/api/v2/{path}", json=body, params=query)
            if not reply.is_server_error:
                break
        if reply.is_error:
            raise ClickgateError(f"Airflow answered {method} {path} with {reply.status_code}: {reply.text}")
        return reply.json()

    def dags(self) -> list[str]:
        if broken := self.call("GET", "importErrors")["import_errors"]:
            raise ClickgateError(f"Airflow cannot load the DAGs:\n{broken[0]['stack_trace']}")
        return [dag["dag_id"] for dag in self.call("GET", "dags")["dags"]]

    def trigger(self, dag: str, **form: Any) -> dict[str, Any]:
        return dict(self.call("POST", f"dags/{dag}/dagRuns", {"logical_date": None, "conf": form}))

    def runs(self, dag: str) -> list[dict[str, Any]]:
        """The DAG's first hundred runs, oldest first."""
        return list(self.call("GET", f"dags/{dag}/dagRuns", order_by="id", limit=100)["dag_runs"])

    def has_ended(self, run: dict[str, Any]) -> bool:
        return self.call("GET", f"dags/{run['dag_id']}/dagRuns/{run['dag_run_id']}")["state"] in _ENDED

    def has_work(self, dag: str, **which_runs: Any) -> bool:
        """Whether an asset is about to start the DAG, or one of its runs has yet to end."""
        # Events are read first: one that Airflow turns into a run meanwhile is then seen as that run.
        return bool(
            self.call("GET", f"dags/{dag}/assets/queuedEvents")["total_entries"]
            or self.call("GET", f"dags/{dag}/dagRuns", state=["queued", "running"], **which_runs)["dag_runs"]
        )

    def result(self, run: dict[str, Any], task: str) -> Any:
        path = f"dags/{run['dag_id']}/dagRuns/{run['dag_run_id']}/taskInstances/{task}/xcomEntries"
        return self.call("GET", f"{path}/return_value", stringify=False)["value"]

    def awaiting_approval(self, dag: str = "~") -> list[dict[str, Any]]:
        path = f"dags/{dag}/dagRuns/~/hitlDetails"
        waiting = self.call("GET", path, response_received=False, state=_WAITING)["hitl_details"]
        return [detail["task_instance"] for detail in waiting]

    def approve(self, task: dict[str, Any], reason: str) -> None:
        path = f"dags/{task['dag_id']}/dagRuns/{task['dag_run_id']}/taskInstances/{task['task_id']}"
        answer = {"chosen_options": ["Approve"], "params_input": {"reason": reason}}
        self.call("PATCH", f"{path}/{task['map_index']}/hitlDetails", answer)


def _secrets(path: Path, names: Iterable[str], size: int) -> dict[str, str]:
    """A secret for each name, in a file that only its owner can read. Other names leave the file."""
    kept = json.loads(path.read_bytes()) if path.exists() else {}
    wanted = {name: kept.get(name) or secrets.token_hex(size) for name in names}
    if wanted != kept:
        with whole_file(path) as scratch:
            scratch.touch(mode=0o600)
            scratch.write_text(json.dumps(wanted), encoding="utf-8")
    return wanted

"""A workspace as Airflow sees it: names for its DAGs, assets and pages, and a way to run its workflows."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Concatenate, NoReturn
from urllib.parse import urlsplit

from airflow.sdk import DAG, Asset, Param, conf, get_current_context
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowSkipException

from clickgate.config import Config
from clickgate.dags.wording import for_airflow
from clickgate.errors import ClickgateError, InputError, NothingToDoError, RefusedError
from clickgate.storage.workspace import Workspace, address_in, is_shared
from clickgate.workflows.calling import Arguments, Returned
from clickgate.workflows.child import in_child

PAGES_PREFIX = "/clickgate"
_LOCAL = "LocalExecutor"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AirflowWorkspace:
    root: Path
    config: Config
    prefix: str
    """Of its DAGs' ids. It is empty unless this Airflow has several workspaces."""

    @classmethod
    def all(cls, roots: Sequence[Path]) -> list["AirflowWorkspace"]:
        configs = [Workspace.open(root).config for root in roots]
        if len({config.name for config in configs}) < len(configs):
            raise InputError("Two workspaces have the same `name`; give each its own in clickgate.yaml.")
        return [
            cls(root, config, f"{config.name}_" if len(roots) > 1 else "")
            for root, config in zip(roots, configs, strict=True)
        ]

    def asset(self, what: str) -> Asset:
        return Asset(name=f"{self.config.name}_{what}", uri=f"x-clickgate://{self.config.name}/{what}")

    def dag(self, name: str, manual: str, *, max_active_runs: int = 1, **settings: Any) -> DAG:
        """`manual` is Markdown whose first line describes the DAG."""
        return DAG(
            dag_id=self.prefix + name,
            description=manual.splitlines()[0],
            doc_md=manual,
            start_date=datetime(2026, 1, 1, tzinfo=UTC),
            catchup=False,
            max_active_runs=max_active_runs,
            tags=["clickgate", self.config.name],
            default_args={"owner": "clickgate", "retries": 1, "retry_delay": timedelta(minutes=1)},
            **settings,
        )

    def page(self, path: str) -> str:
        return f"{base_url()}{PAGES_PREFIX}/{self.config.name}/{path}"

    def run(
        self,
        workflow: Callable[Concatenate[Path, Arguments], Returned],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Returned:
        """Run a workflow in a child process. Its error decides whether the task skips, fails or retries."""
        try:
            self._require_stores_that_workers_share()
            return in_child(
                lambda line: _log.info("%s", for_airflow(line)), workflow, self.root, *args, **kwargs
            )
        except NothingToDoError as reason:
            raise AirflowSkipException(for_airflow(str(reason))) from None
        except (InputError, RefusedError) as error:  # they would only come back on a retry
            fail(str(error))
        except ClickgateError as error:
            fail(str(error), AirflowException)

    def _require_stores_that_workers_share(self) -> None:
        """Else each worker would quietly keep a ledger of its own."""
        executors = (conf.get("core", "executor", fallback="") or "").replace(";", ",").split(",")
        remote = [name.strip() for name in executors if name.strip() and not name.strip().endswith(_LOCAL)]
        if not remote or self.config.airflow.shared_folder:
            return
        who = f"Airflow runs its tasks with {remote[0]}, whose workers"
        way_out = " If every worker mounts this very folder, set airflow.shared_folder to true."
        config, source = self.config, address_in(self.config.source.folder, "source.folder")
        try:
            Workspace(self.root, config).require_shared_stores(who)
        except InputError as error:
            raise InputError(f"{error}{way_out}") from None
        if config.log_schema.store_fields and not config.stores.online:
            raise InputError(f"{who} cannot see this folder's online store. Set stores.online.{way_out}")
        if config.schedules.ingest and not is_shared(source):
            raise InputError(f"{who} cannot see {source} in this folder. Change source.folder.{way_out}")


def base_url() -> str:
    """Airflow's own address with any path prefix, and no closing slash. It is empty where none is set."""
    return (conf.get("api", "base_url", fallback="") or "").rstrip("/")


def base_path() -> str:
    return urlsplit(base_url()).path


def fail(message: str, kind: type[Exception] = AirflowFailException) -> NoReturn:
    """Fail the task. The pages show its `error`, so that nobody has to search the log."""
    get_current_context()["ti"].xcom_push("error", for_airflow(message))
    raise kind(for_airflow(message)) from None


def filled(field: str) -> str | None:
    """A text field of the run's form, without the spaces that pasting adds."""
    return (get_current_context()["params"][field] or "").strip() or None


def reason_field() -> Param:
    return Param(None, type=["null", "string"], title="Reason", description="For the ledger.")

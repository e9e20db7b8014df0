"""A workspace as Airflow sees it: names for its DAGs, assets and pages, and a way to run its workflows."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Concatenate
from urllib.parse import urlsplit

from airflow.sdk import DAG, Asset, conf, get_parsing_context
from airflow.sdk.exceptions import AirflowException

from clickgate.config import Config
from clickgate.config.loading import read_config
from clickgate.dags.forms import fail, skip
from clickgate.dags.wording import for_airflow
from clickgate.errors import ClickgateError, InputError, NothingToDoError, RefusedError
from clickgate.workflows import worker_folders
from clickgate.workflows.calling import Arguments, Returned
from clickgate.workflows.child import in_child

PAGES_PREFIX = "/clickgate"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AirflowWorkspace:
    root: Path
    config: Config
    prefix: str
    """What its DAGs' ids start with. It is empty unless this Airflow has several workspaces."""

    @classmethod
    def all(cls, roots: Sequence[Path]) -> list["AirflowWorkspace"]:
        configs = [read_config(root) for root in roots]
        if len({config.name for config in configs}) < len(configs):
            raise InputError("Two workspaces have the same `name`; give each its own in clickgate.yaml.")
        return [
            cls(root, config, f"{config.name}_" if len(roots) > 1 else "")
            for root, config in zip(roots, configs, strict=True)
        ]

    def asset(self, what: str) -> Asset:
        return Asset(name=f"{self.config.name}_{what}", uri=f"x-clickgate://{self.config.name}/{what}")

    def dag(self, name: str, manual: str, *, max_active_runs: int = 1, **settings: Any) -> DAG:
        """Declare a DAG. `manual` is the Markdown that Airflow shows; its first line is the summary."""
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
            worker_folders.require_stores_that_tasks_share(self.root)
            return in_child(
                lambda line: _log.info("%s", for_airflow(line)), workflow, self.root, *args, **kwargs
            )
        except NothingToDoError as reason:
            skip(str(reason))
        except (InputError, RefusedError) as error:  # they would only come back on a retry
            fail(str(error))
        except ClickgateError as error:
            fail(str(error), AirflowException)

    def mark_if_tasks_run_here(self) -> None:
        """Record in the workspace's folder whether the executor is local (see `worker_folders`).

        Only the DAG processor does so. A task parses the DAGs too, but its settings may name any executor.
        """
        if get_parsing_context().task_id is None:
            executors = conf.get("core", "executor", fallback="").replace(";", ",").split(",")
            are_local = all(name.strip().endswith("LocalExecutor") for name in executors if name.strip())
            worker_folders.mark(self.root, tasks_run_here=are_local)


def base_url() -> str:
    """Airflow's own address with any path prefix, and no closing slash. It is empty where none is set."""
    return (conf.get("api", "base_url", fallback="") or "").rstrip("/")


def base_path() -> str:
    return urlsplit(base_url()).path

"""A workspace as Airflow sees it: names for its DAGs and assets, and a way to run its commands."""

import json
import logging
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, Asset, conf
from airflow.sdk.exceptions import AirflowException, AirflowFailException

from clickgate.children import child, clickgate_command
from clickgate.config import Config
from clickgate.errors import InputError, RefusedError
from clickgate.workspace import Workspace

PAGES_PREFIX = "/clickgate"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Site:
    root: Path
    config: Config
    prefix: str

    @classmethod
    def all(cls, roots: Sequence[Path]) -> list["Site"]:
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
        base = (conf.get("api", "base_url", fallback="") or "").rstrip("/")
        return f"{base}{PAGES_PREFIX}/{self.config.name}/{path}"

    def run(self, *arguments: object, **options: object) -> dict[str, Any]:
        """Run a command and return its JSON. A refusal that is a result, such as a verdict, is no failure."""
        flags = [_flag(name, value) for name, value in options.items() if value not in (None, "", False)]
        name, *operands = arguments
        command = clickgate_command("-C", self.root, "--json", name, *flags, "--", *operands)
        with tempfile.TemporaryFile("w+") as output:
            with child(command, stdout=output, stderr=subprocess.PIPE, folder=self.root) as process:
                line = ""
                for line in process.stderr or ():
                    _log.info("%s", line.rstrip())
                status = process.wait()
            output.seek(0)
            result: dict[str, Any] = json.loads(output.read() or "null") or {"error": line}
        if status == 0 or (status == RefusedError.exit_status and "error" not in result):
            return result
        # Bad input and refusals would only come back on a retry.
        final = status in (InputError.exit_status, RefusedError.exit_status)
        raise (AirflowFailException if final else AirflowException)(result.get("error", result))


def _flag(name: str, value: object) -> str:
    flag = "--" + name.replace("_", "-")
    return flag if value is True else f"{flag}={value}"

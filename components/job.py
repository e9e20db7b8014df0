"""One run of the pipeline: everything that its components need to know, as one JSON parameter."""

import hashlib
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from clickgate import __version__
from clickgate.config import Config
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError, InputError, RefusedError
from clickgate.features.split import Boundaries
from clickgate.importing import exit_quickly
from clickgate.logs import partitions
from clickgate.workspace import Workspace

_BY_EXIT_STATUS = {kind.exit_status: kind for kind in (ClickgateError, InputError, RefusedError)}


class _Failure(Frozen):
    message: str
    exit_status: int


class Job(Frozen):
    root: Path | None
    """The workspace's folder. On a cluster there is none: only the configured stores are shared."""
    config: Config
    boundaries: Boundaries
    fingerprint: str

    @classmethod
    def plan(cls, workspace: Workspace, boundaries: Boundaries) -> "Job":
        config = workspace.config
        kinds = [partitions.LOG, *map(partitions.side_table, config.entities)]
        inputs = [partition.path for kind in kinds for partition in partitions.stored(workspace, kind)]
        split = boundaries.model_dump(mode="json", exclude={"last_partition"})
        return cls(
            root=None if config.kubeflow.host else workspace.root,
            config=config,
            boundaries=boundaries,
            fingerprint=fingerprint(config, sorted(inputs), split),
        )

    def clear_failure(self, workspace: Workspace) -> None:
        workspace.files.remove(self._failure_path)

    def failure(self, workspace: Workspace, otherwise: str) -> ClickgateError:
        """Why the pipeline failed, in the failing component's own words if it left any."""
        if not workspace.files.exists(self._failure_path):
            return ClickgateError(otherwise)
        failure = _Failure.model_validate_json(workspace.files.read(self._failure_path))
        return _BY_EXIT_STATUS[failure.exit_status](failure.message)

    @property
    def _failure_path(self) -> str:
        return f"failures/{self.fingerprint}.json"


@contextmanager
def component(job_json: str, step: str) -> Iterator[tuple[Workspace, Job]]:
    """Open the job's workspace. Kubeflow only names a failed task, so the cause is carried out in a file."""
    exit_quickly()
    job = Job.model_validate_json(job_json)
    with tempfile.TemporaryDirectory(prefix="clickgate-component-") as scratch:
        workspace = Workspace(job.root or Path(scratch), job.config)
        try:
            yield workspace, job
        except Exception as error:
            known = isinstance(error, ClickgateError)
            failure = _Failure(
                message=str(error) if known else f"The {step} step failed: {type(error).__name__}: {error}",
                exit_status=getattr(error, "exit_status", 1),
            )
            workspace.files.write(job._failure_path, failure.model_dump_json().encode())
            if known:
                raise SystemExit(1) from None
            raise


def model_settings(config: Config) -> dict[str, Any]:
    """The settings that shape a model, and no others: a change to any other must not retrain."""
    own = {"ftrl"} if config.model == "fm-ftrl" else {"encoding", "training", "pruning"}
    settings = config.model_dump(mode="json", include={"model", "seed", *own})
    if "pruning" in own and config.pruning.tolerance is None:
        settings["gate"] = {"margin": config.gate.margin}  # the tolerance follows it
    return settings | {"log_schema": config.log_schema.model_dump(mode="json")}


def fingerprint(config: Config, *data: object) -> str:
    described = json.dumps([__version__, model_settings(config), data], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:20]

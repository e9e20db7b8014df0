"""What is written to MLflow: an experiment and a registered model, both named as the workspace is."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from clickgate.config.changes import nested
from clickgate.config.loading import override
from clickgate.pipeline.identity import model_settings
from clickgate.registry import deployments, verdicts, versions
from clickgate.registry.manifest import MODEL_FILE
from clickgate.storage.workspace import Workspace, address_in
from clickgate.tasks import task_of

if TYPE_CHECKING:
    from clickgate.workbench.search_trial import Searched
    from clickgate.workbench.trials import Trial

_IMPATIENT = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "10", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
"""By default its client retries for minutes. It reads these from the environment alone."""
_FOLDER, _REPORT = "clickgate.folder", "clickgate.report"
"""Tags of a model version: which version it is, whatever its number, and which verdict it was logged with."""
_LONGEST_VALUE = 6_000


@contextmanager
def connected(workspace: Workspace) -> Iterator["MlflowServer"]:
    added = {name: value for name, value in _IMPATIENT.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield MlflowServer(workspace)
    finally:
        for name in added:
            del os.environ[name]


class MlflowServer:
    def __init__(self, workspace: Workspace) -> None:
        address = address_in(workspace.config.tracking.mlflow or "", "tracking.mlflow")
        self._workspace, self._name, self._client = (
            workspace,
            workspace.config.name,
            MlflowClient(address, address),
        )
        self._measure = task_of(workspace.config.log_schema).metric.lower()

    def follow_ledger(self) -> None:
        with self._workspace.ledger.lock("tracking"):
            aliases = self._registered_model().aliases
            logged = {found.tags.get(_FOLDER): found for found in self._model_versions()}
            numbers = {}
            for version in versions.kept(self._workspace):
                found = logged.get(version.folder) or self._log_version(version)
                self._log_verdict(version, found)
                numbers[version.name] = found.version
            # Read last, since logging takes time and a promotion does not wait for it.
            state = deployments.current(self._workspace).state
            for role in ("champion", "canary", "shadow"):
                number = numbers.get(getattr(state, role))
                if number is None and role in aliases:
                    self._client.delete_registered_model_alias(self._name, role)
                elif number is not None and str(aliases.get(role)) != str(number):
                    self._client.set_registered_model_alias(self._name, role, number)

    def log_trial(self, trial: "Trial") -> None:
        gain = {f"gain_{name}": value for name, value in trial.gain or ()}
        run = self._log_run(trial.name, "try", trial.settings, dict(trial) | gain, trial.curve)
        self._client.log_dict(run, trial.model_dump(mode="json"), "report.json")

    def log_searched(self, trial: "Searched") -> None:
        settings = model_settings(override(self._workspace.config, nested(trial.changes)))
        measures = {self._measure: trial.value, **trial.model_dump(exclude={"value"})}
        run = self._log_run(f"tune {trial.number}: {trial.outcome}", "tune", settings, measures, trial.curve)
        self._client.log_dict(run, trial.model_dump(mode="json"), "report.json")

    def _log_version(self, version: versions.Version) -> ModelVersion:
        manifest = version.manifest
        measures = manifest.facts | {f"sparsity_{part}": share for part, share in manifest.sparsity.items()}
        run = self._log_run(version.name, "train", manifest.lineage.settings, measures, manifest.curve)
        self._client.log_artifact(run, self._workspace.files.local(f"{version.folder}/{MODEL_FILE}"), "model")
        tags = {_FOLDER: version.folder, "clickgate.version": version.name}
        source = f"{self._client.get_run(run).info.artifact_uri}/model"
        return self._client.create_model_version(self._name, source, run, tags, await_creation_for=0)

    def _log_verdict(self, version: versions.Version, logged: ModelVersion) -> None:
        judged = verdicts.latest(self._workspace, version.name)
        if judged is None or logged.tags.get(_REPORT) == judged.report:
            return
        every = judged.verdict.measures.items()
        measures = {f"{role}_{name}": value for role, found in every for name, value in found}
        self._client.log_batch(str(logged.run_id), _metrics(measures))
        self._client.log_text(
            str(logged.run_id), self._workspace.files.read(judged.report).decode(), "report.html"
        )
        for tag, value in {"clickgate.verdict": judged.outcome, _REPORT: judged.report}.items():
            self._client.set_model_version_tag(self._name, logged.version, tag, value)

    def _log_run(
        self,
        name: str,
        kind: str,
        settings: Mapping[str, Any],
        measures: Mapping[str, Any],
        curve: Sequence[float],
    ) -> str:
        found = self._client.get_experiment_by_name(self._name)
        experiment = found.experiment_id if found else self._client.create_experiment(self._name)
        run: str = self._client.create_run(
            experiment, tags={"clickgate.kind": kind}, run_name=name
        ).info.run_id
        now, title = int(1_000 * time.time()), f"validation_{self._measure}"
        epochs = [Metric(title, value, now, epoch) for epoch, value in enumerate(curve, 1)]
        self._client.log_batch(run, [*_metrics(measures), *epochs], list(_params(settings)))
        self._client.set_terminated(run)
        return run

    def _registered_model(self) -> RegisteredModel:
        try:
            return self._client.get_registered_model(self._name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return self._client.create_registered_model(self._name)

    def _model_versions(self) -> Iterator[ModelVersion]:
        page = None
        while page is None or page.token:
            page = self._client.search_model_versions(
                f"name = '{self._name}'", page_token=page.token if page is not None else None
            )
            yield from page


def _metrics(measures: Mapping[str, Any]) -> list[Metric]:
    now = int(1_000 * time.time())
    return [Metric(name, value, now, 0) for name, value in measures.items() if type(value) in (int, float)]


def _params(settings: Mapping[str, Any], prefix: str = "") -> Iterator[Param]:
    """A key is never a user's own name, which MLflow might refuse."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and key not in ("derived", "entities", "multi_separator"):
            yield from _params(value, prefix if key == "log_schema" else f"{prefix}{key}.")
        else:
            yield Param(prefix + key, str(value)[:_LONGEST_VALUE])

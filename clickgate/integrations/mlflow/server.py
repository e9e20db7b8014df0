"""What is written to MLflow: an experiment and a registered model, both named as the workspace is."""

import itertools
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mlflow import MlflowClient
from mlflow.entities import LifecycleStage, Metric, Param, Run, RunStatus
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from clickgate.config import Config
from clickgate.config.addresses import address_in
from clickgate.config.changes import nested
from clickgate.config.loading import override
from clickgate.objectives import objectives_of
from clickgate.registry import deployments, verdicts, versions
from clickgate.storage.manifest import MODEL_FILE
from clickgate.storage.stores import Storage
from clickgate.training.identity import model_settings
from clickgate.training.validation import gate_measure

if TYPE_CHECKING:
    from clickgate.training.search.search_trial import SearchTrial
    from clickgate.training.search.trials import Trial

_IMPATIENT = {"MLFLOW_HTTP_REQUEST_TIMEOUT": "10", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
"""By default MLflow's client retries for minutes. It reads these from the environment alone."""
_FOLDER, _REPORT = "clickgate.folder", "clickgate.report"
"""Tags of a model version: which version it is, whatever its number, and which verdict it was logged with."""
_LACKS_FILE = "clickgate.lacks_file"
"""A model version has this tag until its file has been uploaded."""
_LONGEST_VALUE = 6_000


@contextmanager
def connected(storage: Storage, config: Config) -> Iterator["MlflowServer"]:
    added = {name: value for name, value in _IMPATIENT.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield MlflowServer(storage, config)
    finally:
        for name in added:
            del os.environ[name]


class MlflowServer:
    def __init__(self, storage: Storage, config: Config) -> None:
        address = address_in(config.tracking.mlflow or "", "tracking.mlflow")
        self._storage, self._config, self._name = storage, config, config.name
        self._client = MlflowClient(address, address)
        self._measure = objectives_of(config.log_schema).main.task.metric.lower()

    def follow_ledger(self) -> None:
        """Log what MLflow lacks. Files go last, so a store that refuses them does not hold aliases back."""
        with self._storage.ledger.lock("tracking"):
            aliases = self._registered_model().aliases
            known = {found.tags.get(_FOLDER): found for found in self._model_versions()}
            kept = versions.kept(self._storage.ledger)
            logged = [(version, known.get(version.folder) or self._log_version(version)) for version in kept]
            numbers = {version.name: found.version for version, found in logged}
            # Read only now, since logging takes time and a promotion does not wait for it.
            state = deployments.current(self._storage.ledger).state
            for role in ("champion", "canary", "shadow"):
                number = numbers.get(getattr(state, role))
                if number is None and role in aliases:
                    self._client.delete_registered_model_alias(self._name, role)
                elif number is not None and str(aliases.get(role)) != str(number):
                    self._client.set_registered_model_alias(self._name, role, number)
            for version, found in logged:
                self._log_file(version, found)
                self._log_verdict(version, found)

    def log_trial(self, trial: "Trial") -> None:
        gain = {f"gain_{name}": value for name, value in trial.gain or ()}
        run = self._new_run(trial.name, "try").info.run_id
        self._fill_run(run, trial.settings, dict(trial) | gain, trial.curve)
        self._client.log_dict(run, trial.model_dump(mode="json"), "report.json")

    def log_searched(self, trial: "SearchTrial") -> None:
        settings = model_settings(override(self._config, nested(trial.changes)))
        measures = {gate_measure(self._config): trial.value, **trial.model_dump(exclude={"value"})}
        run = self._new_run(f"tune {trial.number}: {trial.outcome}", "tune").info.run_id
        self._fill_run(run, settings, measures, trial.curve)
        self._client.log_dict(run, trial.model_dump(mode="json"), "report.json")

    def _log_version(self, version: versions.Version) -> ModelVersion:
        """Register a version, with the run that an earlier attempt left or with a new one."""
        manifest, tags = version.manifest, {_FOLDER: version.folder}
        earlier = self._client.search_runs([self._experiment], f"tags.`{_FOLDER}` = '{version.folder}'")
        run = (earlier[0] if earlier else self._new_run(version.name, "train", tags)).info
        if run.status != RunStatus.to_string(RunStatus.FINISHED):
            sparsity = {f"sparsity_{part}": share for part, share in manifest.sparsity.items()}
            self._fill_run(run.run_id, manifest.lineage.settings, manifest.facts | sparsity, manifest.curve)
        tags |= {"clickgate.version": version.name, _LACKS_FILE: "true"}
        source = f"{run.artifact_uri}/model"
        return self._client.create_model_version(self._name, source, run.run_id, tags, await_creation_for=0)

    def _log_file(self, version: versions.Version, logged: ModelVersion) -> None:
        if _LACKS_FILE in logged.tags and self._has_run(logged):
            path = self._storage.files.local(f"{version.folder}/{MODEL_FILE}")
            self._client.log_artifact(str(logged.run_id), path, "model")
            self._client.delete_model_version_tag(self._name, logged.version, _LACKS_FILE)

    def _log_verdict(self, version: versions.Version, logged: ModelVersion) -> None:
        judged = verdicts.latest(self._storage.ledger, version.name)
        if judged is None or logged.tags.get(_REPORT) == judged.report:
            return
        if self._has_run(logged):
            run, every = str(logged.run_id), judged.verdict.measures.items()
            self._client.log_text(run, self._storage.files.read(judged.report).decode(), "report.html")
            measures = {f"{role}_{name}": value for role, found in every for name, value in found}
            self._client.log_batch(run, _metrics(measures))
        for tag, value in {"clickgate.verdict": judged.outcome, _REPORT: judged.report}.items():
            self._client.set_model_version_tag(self._name, logged.version, tag, value)

    def _has_run(self, logged: ModelVersion) -> bool:
        """False once somebody has deleted the run or its experiment."""
        try:
            return bool(
                self._client.get_run(str(logged.run_id)).info.lifecycle_stage == LifecycleStage.ACTIVE
            )
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False

    def _new_run(self, name: str, kind: str, tags: Mapping[str, str] | None = None) -> Run:
        return self._client.create_run(
            self._experiment, tags={"clickgate.kind": kind, **(tags or {})}, run_name=name
        )

    def _fill_run(
        self, run: str, settings: Mapping[str, Any], measures: Mapping[str, Any], curve: Sequence[float]
    ) -> None:
        now, title = int(1_000 * time.time()), f"validation_{self._measure}"
        epochs = [Metric(title, value, now, epoch) for epoch, value in enumerate(curve, 1)]
        self._client.log_batch(run, [*_metrics(measures), *epochs], list(_params(settings)))
        self._client.set_terminated(run)

    @cached_property
    def _experiment(self) -> str:
        """A deleted experiment keeps its name and takes no runs, so `NAME (2)` follows it, and so on."""
        names = itertools.chain([self._name], (f"{self._name} ({number})" for number in itertools.count(2)))
        while found := self._client.get_experiment_by_name(name := next(names)):
            if found.lifecycle_stage == LifecycleStage.ACTIVE:
                return str(found.experiment_id)
        return str(self._client.create_experiment(name))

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
    """The settings by dotted name. A user's own name is never part of a key: MLflow might refuse it."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and key not in ("derived", "entities", "multi_separator"):
            yield from _params(value, prefix if key == "log_schema" else f"{prefix}{key}.")
        else:
            yield Param(prefix + key, str(value)[:_LONGEST_VALUE])

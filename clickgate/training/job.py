"""One training run: all that its steps need to know, and what they report back.

A step may run on another machine, so it reports through the file store.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from clickgate.config import Config
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError, pack_error, unpack_error
from clickgate.storage.files import Files
from clickgate.storage.stores import Storage
from clickgate.training.data.planning import TrainingData
from clickgate.training.identity import code_version, fingerprint, model_settings

Step = Literal["build_dataset", "train", "prune", "compile_model", "gate", "register"]
STEPS: tuple[Step, ...] = get_args(Step)


class FinishedStep(Frozen):
    """What a step reports once it has finished."""

    address: str
    """Where its artifact lies."""
    metrics: dict[str, float]


class Job(Frozen):
    """The one parameter of the pipeline. Its progress lies under `runs/` until its version is registered."""

    root: Path | None
    """The workspace's folder. On a cluster there is none: only the configured stores are shared."""
    config: Config
    data: TrainingData
    fingerprint: str
    """The identity of the version that it makes."""
    code_version: str
    """That of the clickgate which planned it. A step with other code refuses to run."""

    @classmethod
    def of(cls, storage: Storage, config: Config, data: TrainingData) -> "Job":
        return cls(
            root=None if config.kubeflow.host else storage.root,
            config=config,
            data=data,
            fingerprint=fingerprint(code_version(), model_settings(config), data.fingerprint),
            code_version=code_version(),
        )

    def report_finished(self, files: Files, step: Step, finished: FinishedStep) -> None:
        files.write(self._path(step), finished.model_dump_json().encode())

    def finished(self, files: Files, step: Step) -> FinishedStep | None:
        path = self._path(step)
        return FinishedStep.model_validate_json(files.read(path)) if files.exists(path) else None

    def report_started(self, files: Files, step: Step) -> None:
        files.write(self._path(f"{step}-started"), b"{}")

    def current_step(self, files: Files) -> tuple[Step, bool]:
        """The step whose turn it is, and whether it has started."""
        reports = set(files.find(f"runs/{self.fingerprint}"))
        started = [step for step in STEPS if self._path(f"{step}-started") in reports]
        if started and (self._path(started[-1]) not in reports or started[-1] == STEPS[-1]):
            return started[-1], True
        return STEPS[STEPS.index(started[-1]) + 1 if started else 0], False

    def report_warnings(self, files: Files, step: Step, warnings: Sequence[str]) -> None:
        files.write(self._path(f"{step}-warnings"), json.dumps(warnings).encode())

    def warnings(self, files: Files) -> list[str]:
        """What the steps so far have warned of, in their order."""
        paths = filter(files.exists, (self._path(f"{step}-warnings") for step in STEPS))
        return [warning for path in paths for warning in json.loads(files.read(path))]

    def report_failure(self, files: Files, error: ClickgateError) -> None:
        files.write(self._path("failure"), pack_error(error))

    def failure(self, files: Files, otherwise: str) -> ClickgateError:
        """Why the pipeline failed, in the failing step's own words if it left any."""
        path = self._path("failure")
        error = unpack_error(files.read(path)) if files.exists(path) else None
        self.forget_progress(files)
        return error or ClickgateError(otherwise)

    def forget_progress(self, files: Files) -> None:
        files.remove(f"runs/{self.fingerprint}")

    def place_of(self, name: str) -> str:
        """A path in the file store that lasts as long as the job's progress."""
        # A new champion changes the plan but not the identity, and the old plan's artifacts must not be used.
        return f"runs/{self.fingerprint}/{fingerprint(self.data.model_dump_json())}-{name}"

    def _path(self, name: str) -> str:
        return self.place_of(f"{name}.json")

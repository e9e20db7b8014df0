"""Searches a family's settings with Optuna. The study is kept in the workspace, so it can be resumed."""

import json
import shutil
import time
from collections.abc import Callable
from typing import Any, Literal

import optuna
import sqlalchemy as sa
from optuna.trial import FrozenTrial, TrialState

from clickgate.config.changes import nested
from clickgate.config.loading import override
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError
from clickgate.features.split import Boundaries
from clickgate.pipeline.builders import curve_in
from clickgate.pipeline.identity import code_version, fingerprint, model_settings
from clickgate.runtime.progress import say
from clickgate.storage.workspace import Workspace
from clickgate.tasks import task_of
from clickgate.workbench import spaces
from clickgate.workbench.building import assess, train_dense, train_pruned
from clickgate.workbench.trials import Bench, is_within_budget

_RANDOM_TRIALS = 6
Outcome = Literal["finished", "stopped early", "over budget", "failed"]


class Searched(Frozen):
    """One trial of a search. It is measured on the rows that stopped its training."""

    number: int
    changes: dict[str, Any]
    """By dotted name. The first trial has none, and the second has the defaults."""
    outcome: Outcome
    value: float | None = None
    """AUC or RMSE, before pruning."""
    curve: tuple[float, ...] = ()
    weight_bytes: int | None = None
    microseconds_per_row: float | None = None
    seconds: float = 0


class Search:
    """The caller holds the `tune` lock."""

    def __init__(self, workspace: Workspace, today: Boundaries) -> None:
        """A search that was cut off goes on with the rows that it had, although more have come since."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        config, database = workspace.config, str(workspace.state("tuning") / "studies.db")
        storage = optuna.storages.RDBStorage(sa.URL.create("sqlite", database=database).render_as_string())
        budgets = config.gate.max_megabytes, config.gate.max_microseconds_per_row
        settings = fingerprint(
            code_version(), model_settings(config), budgets, config.split.model_dump_json()
        )
        self.boundaries = today
        for study in optuna.get_all_study_summaries(storage, include_best_trial=False):
            rows = Boundaries.model_validate_json(study.user_attrs.get("rows") or today.model_dump_json())
            is_open = study.user_attrs.get("open") and rows.holdout_from <= today.holdout_from
            if study.study_name.startswith(settings) and (is_open or rows == today):
                self.boundaries = rows
            elif study.study_name.startswith(settings) or not is_open:
                optuna.delete_study(study_name=study.study_name, storage=storage)
        self._config, self._task = config, task_of(config.log_schema)
        self._study = optuna.create_study(
            storage=storage,
            study_name=f"{settings}-{fingerprint(self.boundaries.model_dump_json())}",
            direction="maximize" if self._task.predicts_clicks else "minimize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2),
            load_if_exists=True,
        )
        self._study.set_user_attr("rows", self.boundaries.model_dump_json())
        self._study.set_user_attr("open", True)
        for killed in self._study.get_trials(states=[TrialState.RUNNING]):
            self._study.tell(killed.number, state=TrialState.FAIL)

    @property
    def trials(self) -> list[Searched]:
        return [Searched.model_validate(t.user_attrs["result"]) for t in self._study.trials if _has_result(t)]

    @property
    def best(self) -> Searched | None:
        sign = 1 if self._task.predicts_clicks else -1
        finished = (trial for trial in self.trials if trial.outcome == "finished")
        return max(finished, key=lambda trial: sign * (trial.value or 0), default=None)

    def run(
        self, bench: Bench, trials: int | None, minutes: float | None, each: Callable[[Searched], None]
    ) -> None:
        """Until the search has so many `trials` in all, or no new one may start within the `minutes`."""
        end = time.monotonic() + 60 * minutes if minutes else float("inf")
        if self.trials:
            say(f"Resuming a search that has {len(self.trials)} trials")
        while (number := len(self.trials)) < (trials or float("inf")) and (
            time.monotonic() < end or not number
        ):
            # Seeded by the trial's number, so that a resumed search does not draw its first trials again.
            seed = (self._config.seed + number) % 2**32
            self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
            trial, began = self._study.ask(), time.monotonic()
            found = self._measure(
                bench, trial, Searched(number=number, changes=self._draw(trial, number), outcome="failed")
            )
            found = found.model_copy(update={"seconds": time.monotonic() - began})
            trial.set_user_attr("result", found.model_dump(mode="json"))
            if found.outcome == "finished":
                self._study.tell(trial, found.value)
            else:
                self._study.tell(trial, state=TrialState.PRUNED)
            figure = "" if found.value is None else f", {self._task.metric} {found.value:.4f}"
            say(f"Trial {number}: {found.outcome}{figure}")
            each(found)

    def close(self) -> None:
        """The next search takes the rows of its own day."""
        self._study.set_user_attr("open", False)

    def _draw(self, trial: optuna.Trial, number: int) -> dict[str, Any]:
        space = spaces.space_of(self._config)
        defaults = {name: spaces.default_of(name) for name in space}
        if number == 0:
            return {}
        if number == 1 and (unset := self._differing(defaults)):
            return unset
        drawn = {}
        for name, values in space.items():
            if isinstance(values, spaces.Range):
                drawn[name] = float(f"{trial.suggest_float(name, *values, log=True):.2g}")
            else:
                drawn[name] = json.loads(trial.suggest_categorical(name, list(map(json.dumps, values))))
        return self._differing(drawn)

    def _differing(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {name: new for name, new in settings.items() if new != spaces.value_of(self._config, name)}

    def _measure(self, bench: Bench, trial: optuna.Trial, found: Searched) -> Searched:
        config, folder = override(self._config, nested(found.changes)), bench.folder / "model"
        dataset, curve = bench.datasets(bench.today)[0], list[float]()

        def stop_if_behind(measure: float) -> None:
            curve.append(measure)
            trial.report(measure, len(curve))
            if trial.should_prune():
                raise optuna.TrialPruned

        shutil.rmtree(folder, ignore_errors=True)
        try:
            model = train_dense(dataset, config, folder, stop_if_behind, unseen_validation=True)
            dense = shipped = assess(model, dataset.frames("validation"))
            # Pruning takes time, and only makes a model smaller and faster.
            if not is_within_budget(config, dense.weight_bytes, dense.microseconds_per_row):
                shipped = assess(train_pruned(dataset, config, folder)[0], dataset.frames("validation"))
        except optuna.TrialPruned:
            return found.model_copy(
                update={"outcome": "stopped early", "curve": (*curve,), "value": curve[-1]}
            )
        except ClickgateError as error:
            say(f"Trial {found.number}: {error}")
            return found
        fits = is_within_budget(config, shipped.weight_bytes, shipped.microseconds_per_row)
        value = getattr(dense.measures, self._task.metric.lower())
        return Searched(
            **found.model_dump(include={"number", "changes"}),
            outcome="failed" if value is None else "finished" if fits else "over budget",
            value=value,
            curve=curve_in(folder / "dense"),
            weight_bytes=shipped.weight_bytes,
            microseconds_per_row=shipped.microseconds_per_row,
        )


def _has_result(trial: FrozenTrial) -> bool:
    return "result" in trial.user_attrs

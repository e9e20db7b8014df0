"""Searches a family's settings with Optuna. The study is kept in the workspace, so it can be resumed.

Trials are drawn by TPE (Bergstra et al., 2011, "Algorithms for Hyper-Parameter Optimization").
"""

import json
import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import optuna
import sqlalchemy as sa
from optuna.trial import FrozenTrial, TrialState

from clickgate.config import Config
from clickgate.objectives import objectives_of
from clickgate.objectives.comparing import MEASURE_TITLES
from clickgate.storage.stores import Storage
from clickgate.training.data.planning import PlannedRows
from clickgate.training.data.split import Boundaries
from clickgate.training.identity import code_version, fingerprint, model_settings
from clickgate.training.search import spaces
from clickgate.training.search.search_trial import SearchTrial, measure_trial
from clickgate.training.search.trials import Bench
from clickgate.training.validation import gate_measure

logger = logging.getLogger(__name__)

_RANDOM_TRIALS = 6


class Search:
    """One search of the configured family's settings. The caller holds the `tune` lock."""

    def __init__(self, storage: Storage, config: Config, planned: PlannedRows) -> None:
        """A search that was cut off goes on with the rows that it had, although more have come since."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        database = str(storage.state("tuning") / "studies.db")
        studies = optuna.storages.RDBStorage(sa.URL.create("sqlite", database=database).render_as_string())
        aims = config.gate.measure, config.gate.max_megabytes, config.gate.max_microseconds_per_row
        onsets = [onset.model_dump_json() for onset in planned.onsets]
        settings = fingerprint(
            code_version(), model_settings(config), aims, config.split.model_dump_json(), onsets
        )
        self.rows, today = planned, planned.boundaries
        for study in optuna.get_all_study_summaries(studies, include_best_trial=False):
            # A study that was killed as it was made has no rows yet.
            rows = Boundaries.model_validate_json(study.user_attrs.get("rows") or today.model_dump_json())
            is_open = study.user_attrs.get("open") and rows.holdout_from <= today.holdout_from
            if study.study_name.startswith(settings) and (is_open or rows == today):
                self.rows = planned._replace(boundaries=rows)
            elif study.study_name.startswith(settings) or not is_open:
                optuna.delete_study(study_name=study.study_name, storage=studies)
        self._config, self._task = config, objectives_of(config.log_schema).main.task
        self._study = optuna.create_study(
            storage=studies,
            study_name=f"{settings}-{fingerprint(self.rows.boundaries.model_dump_json())}",
            direction="maximize" if self._task.predicts_clicks else "minimize",
            load_if_exists=True,
        )
        self._study.set_user_attr("rows", self.rows.boundaries.model_dump_json())
        self._study.set_user_attr("open", True)
        for killed in self._study.get_trials(states=[TrialState.RUNNING]):
            self._study.tell(killed.number, state=TrialState.FAIL)

    @property
    def trials(self) -> list[SearchTrial]:
        return [
            SearchTrial.model_validate(t.user_attrs["result"]) for t in self._study.trials if _has_result(t)
        ]

    @property
    def best(self) -> SearchTrial | None:
        sign = 1 if self._task.predicts_clicks else -1
        finished = (trial for trial in self.trials if trial.outcome == "finished")
        return max(finished, key=lambda trial: sign * (trial.value or 0), default=None)

    def run(
        self, bench: Bench, trials: int | None, minutes: float | None, each: Callable[[SearchTrial], None]
    ) -> None:
        """Run until there are so many `trials` in all, or the `minutes` are over. `each` gets every trial."""
        end = time.monotonic() + 60 * minutes if minutes else float("inf")
        if self.trials:
            logger.info(f"Resuming a search that has {len(self.trials)} trials")
        dataset, workers = bench.datasets(bench.today)[0], bench.features.workers_for(self._config.log_schema)
        with workers.lend(dataset.folder) as data:
            while (done := len(self.trials)) < (trials or math.inf) and (time.monotonic() < end or not done):
                count = min(workers.count, trials - done) if trials else workers.count
                asked = [self._ask(number) for number in range(done, done + count)]
                finished = self._study.get_trials(states=[TrialState.COMPLETE])
                measure = partial(
                    measure_trial, bench.storage, bench.today, data, self._study.direction, finished
                )
                answers = workers.map(measure, [found for _, found in asked])
                for (trial, _), found in zip(asked, answers, strict=True):
                    self._tell(trial, found)
                    each(found)

    def close(self) -> None:
        """Mark the search as finished, so that the next one takes the rows of its own day."""
        self._study.set_user_attr("open", False)

    def _ask(self, number: int) -> tuple[optuna.Trial, SearchTrial]:
        # Seeded by the trial's number, so that a resumed search does not draw its first trials again.
        seed = (self._config.seed + number) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        trial = self._study.ask()
        return trial, SearchTrial(number=number, changes=self._draw(trial, number), outcome="failed")

    def _tell(self, trial: optuna.Trial, found: SearchTrial) -> None:
        for step, measure in enumerate(found.curve, 1):
            trial.report(measure, step)
        trial.set_user_attr("result", found.model_dump(mode="json"))
        if found.outcome == "finished":
            self._study.tell(trial, found.value)
        else:
            self._study.tell(trial, state=TrialState.PRUNED)
        title = MEASURE_TITLES[gate_measure(self._config)]
        figure = "" if found.value is None else f", {title} {found.value:.4f}"
        logger.info(f"Trial {found.number}: {found.outcome}{figure}")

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


def _has_result(trial: FrozenTrial) -> bool:
    return "result" in trial.user_attrs

"""One trial of a search. It needs no study of its own, so it can run on a cluster's worker."""

import logging
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import optuna
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from clickgate.config import Config
from clickgate.config.changes import nested
from clickgate.config.loading import override
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError
from clickgate.storage.stores import Storage
from clickgate.training.builders import curve_in
from clickgate.training.data.dataset import Dataset
from clickgate.training.search.building import assess, train_dense, train_pruned
from clickgate.training.search.trials import is_within_budget
from clickgate.training.validation import gate_measure

logger = logging.getLogger(__name__)

Outcome = Literal["finished", "stopped early", "over budget", "failed"]


class SearchTrial(Frozen):
    """One trial of a search. It is measured on the rows that stopped its training."""

    number: int
    changes: dict[str, Any]
    """The changed settings, by dotted name. The first trial has none, and the second has the defaults."""
    outcome: Outcome
    value: float | None = None
    """The measure that the gate goes by, before pruning."""
    curve: tuple[float, ...] = ()
    weight_bytes: int | None = None
    microseconds_per_row: float | None = None
    seconds: float = 0


def measure_trial(
    storage: Storage,
    config: Config,
    data: Callable[[], Path],
    direction: StudyDirection,
    finished: Sequence[FrozenTrial],
    asked: SearchTrial,
) -> SearchTrial:
    """Train and measure the `asked` trial. It stops if it falls behind the `finished` ones' median."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2)
    study, began = optuna.create_study(direction=direction, pruner=pruner), time.monotonic()
    study.add_trials(finished)
    changed = override(config, nested(asked.changes))
    with tempfile.TemporaryDirectory(dir=storage.state("compare")) as folder:
        found = _measure(changed, Dataset.open(data()), Path(folder), study.ask(), asked)
    return found.model_copy(update={"seconds": time.monotonic() - began})


def _measure(
    config: Config, dataset: Dataset, folder: Path, trial: optuna.Trial, found: SearchTrial
) -> SearchTrial:
    curve, aim = list[float](), gate_measure(config)

    def stop_if_behind(measure: float) -> None:
        curve.append(measure)
        trial.report(measure, len(curve))
        if trial.should_prune():
            raise optuna.TrialPruned

    try:
        # A curve is of plain AUC, in which the best trial by user may well be behind.
        watch = None if aim == "grouped_auc" else stop_if_behind
        model = train_dense(dataset, config, folder, watch, unseen_validation=True)
        dense = shipped = assess(model, dataset.frames("validation"))
        # Pruning takes time, and only makes a model smaller and faster.
        if not is_within_budget(config, dense.weight_bytes, dense.microseconds_per_row):
            shipped = assess(train_pruned(dataset, config, folder)[0], dataset.frames("validation"))
    except optuna.TrialPruned:
        return found.model_copy(update={"outcome": "stopped early", "curve": (*curve,), "value": curve[-1]})
    except ClickgateError as error:
        logger.info(f"Trial {found.number}: {error}")
        return found
    fits = is_within_budget(config, shipped.weight_bytes, shipped.microseconds_per_row)
    value = getattr(dense.measures, aim)
    return SearchTrial(
        **found.model_dump(include={"number", "changes"}),
        outcome="failed" if value is None else "finished" if fits else "over budget",
        value=value,
        curve=curve_in(folder / "dense"),
        weight_bytes=shipped.weight_bytes,
        microseconds_per_row=shipped.microseconds_per_row,
    )

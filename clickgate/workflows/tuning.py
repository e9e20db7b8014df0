"""Searching the settings, confirming the winner on other rows, and writing it to clickgate.yaml."""

import shutil
from typing import Any

import polars as pl

from clickgate.config import Config
from clickgate.config.changes import nested, rewritten
from clickgate.config.loading import CONFIG_FILE
from clickgate.config.values import Frozen
from clickgate.errors import InputError, RefusedError
from clickgate.evaluation.verdict import MEASURE_TITLES
from clickgate.integrations.mlflow import Tracker
from clickgate.objectives import task_of
from clickgate.storage.files import whole_file
from clickgate.training.identity import model_settings
from clickgate.training.search.search import Search
from clickgate.training.search.search_trial import Searched
from clickgate.training.search.trials import Bench, Trial, with_changes
from clickgate.workflows.calling import workflow
from clickgate.workflows.experiments import opened_bench, usable_rows
from clickgate.workflows.workspace import Workspace

DEFAULT_TRIALS = 30
_CONFIRMATIONS = 2
"""An interval covers the choice of rows, but not the luck of one training. So a winner must gain twice."""


class Tuned(Frozen):
    best: dict[str, Any]
    """The winner's changes, as they would stand in clickgate.yaml. Empty if today's settings won."""
    trials: list[Searched]
    today: Trial | None = None
    winner: Trial | None = None
    """These two were trained with a new seed, pruned, and measured on rows that the search did not use."""
    confirmed: bool = False
    applied: bool = False
    summary: str

    @property
    def table(self) -> pl.DataFrame:
        """One row a trial, with a column for each setting that was changed."""
        rows = [trial.model_dump(exclude={"changes", "curve"}) | trial.changes for trial in self.trials]
        return pl.DataFrame(rows, infer_schema_length=None)


@workflow
def tune(
    workspace: Workspace, *, trials: int | None = None, minutes: float | None = None, apply: bool = False
) -> Tuned:
    """Search the configured family's settings, for so many `trials` in all or so many `minutes`.

    `apply` writes the winner to clickgate.yaml, if it is confirmed.
    """
    if (trials is not None and trials < 1) or (minutes is not None and not minutes > 0):
        raise InputError("--trials and --minutes must be above zero.")
    with workspace.ledger.lock("tune"):
        search, track = (
            Search(workspace.storage, workspace.config, usable_rows(workspace)),
            Tracker(workspace.storage, workspace.config),
        )
        with opened_bench(workspace, search.rows) as bench:
            search.run(bench, trials or (None if minutes else DEFAULT_TRIALS), minutes, track.searched)
            if (best := search.best) is None:
                raise RefusedError(
                    f"None of {len(search.trials)} trials finished within gate.max_megabytes and "
                    "gate.max_microseconds_per_row. Run more trials, or raise the budgets."
                )
            tuned = Tuned(
                best=nested(best.changes), trials=search.trials, summary="No trial beat today's settings."
            )
            if best.changes:
                tuned = _confirm(bench, tuned, f"trial {best.number}", track)
        search.close()
    if apply and tuned.confirmed:
        _apply(workspace, tuned.best)
        return tuned.model_copy(
            update={"applied": True, "summary": f"{tuned.summary} It is in {CONFIG_FILE}."}
        )
    return tuned


def _confirm(bench: Bench, tuned: Tuned, name: str, track: Tracker) -> Tuned:
    """The search chose the winner for its luck too, so these trainings have seeds that it did not use."""
    for turn in range(1, _CONFIRMATIONS + 1):
        seed = {"seed": bench.today.seed + turn}
        today, winner = (
            with_changes(bench.storage, bench.today, changes | seed, "tune") for changes in ({}, tuned.best)
        )
        trials = bench.compare(("today's settings", today), (name, winner))
        tuned = _judged(bench.today, tuned, *map(track.tried, trials))
        if not tuned.confirmed:
            break
    return tuned


def _judged(config: Config, tuned: Tuned, today: Trial, winner: Trial) -> Tuned:
    assert winner.gain is not None
    task = task_of(config.log_schema)
    gain = task.describe_gain(winner.gain.value, winner.gain.low, winner.gain.high)
    confirmed = winner.within_budget and (winner.gain.low > 0 or not today.within_budget)
    if not confirmed:
        fault = "it is not surely better" if winner.within_budget else "it is over the gate's budgets"
        verdict = f"It is not confirmed: {fault}."
    elif not today.within_budget:
        verdict = "It is confirmed, since today's settings are over the gate's budgets."
    else:
        verdict = "It is confirmed."
    title = MEASURE_TITLES[winner.measure]
    summary = f"On rows that the search did not use, {winner.name} changes {title} by {gain}. {verdict}"
    return tuned.model_copy(
        update={"today": today, "winner": winner, "confirmed": confirmed, "summary": summary}
    )


def _apply(workspace: Workspace, changes: dict[str, Any]) -> None:
    path = (workspace.root / CONFIG_FILE).resolve()
    if model_settings(Workspace.open(workspace.root).config) != model_settings(workspace.config):
        raise RefusedError(
            f"{CONFIG_FILE} was edited during the search, so the winner was not written: {changes}"
        )
    with whole_file(path) as scratch:
        scratch.write_bytes(rewritten(path.read_bytes(), changes))
        shutil.copymode(path, scratch)

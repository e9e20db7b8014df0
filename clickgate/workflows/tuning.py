"""Searching the settings, confirming the winner on other rows, and writing it to clickgate.yaml."""

import shutil
from typing import Any

import polars as pl

from clickgate.config import Config
from clickgate.config.changes import differences, nested, rewritten
from clickgate.config.loading import CONFIG_FILE, override
from clickgate.config.values import Frozen
from clickgate.errors import InputError, RefusedError
from clickgate.integrations.mlflow import Tracker
from clickgate.objectives import objectives_of
from clickgate.objectives.comparing import MEASURE_TITLES
from clickgate.runtime.login import login
from clickgate.storage import journal
from clickgate.storage.files import whole_file
from clickgate.training.identity import model_settings
from clickgate.training.search.search import Search
from clickgate.training.search.search_trial import SearchTrial
from clickgate.training.search.trials import Bench, Trial, with_changes
from clickgate.workflows.calling import workflow
from clickgate.workflows.experiments import opened_bench
from clickgate.workflows.planning import plan_rows
from clickgate.workflows.workspace import Workspace

DEFAULT_TRIALS = 30
_CONFIRMATIONS = 2
"""An interval covers the choice of rows, but not the luck of one training. So a winner must gain twice."""


class TuningResult(Frozen):
    """What a search found, and whether its winner was written to clickgate.yaml."""

    best: dict[str, Any]
    """The winner's changes, as they would stand in clickgate.yaml. Empty if today's settings won."""
    trials: list[SearchTrial]
    today: Trial | None = None
    """Today's settings, trained with a new seed, pruned, and measured on rows that the search did not use."""
    winner: Trial | None = None
    """The best trial's settings, trained and measured as `today` was."""
    confirmed: bool = False
    """Whether the winner is within the gate's budgets and beat today's settings with each of two seeds."""
    applied: bool = False
    """Whether the winner was written to clickgate.yaml."""
    summary: str
    """The outcome in words, with the old and the new value of each setting that the winner changes."""
    warnings: tuple[str, ...] = ()

    @property
    def table(self) -> pl.DataFrame:
        """One row a trial, with a column for each setting that was changed."""
        rows = [trial.model_dump(exclude={"changes", "curve"}) | trial.changes for trial in self.trials]
        return pl.DataFrame(rows, infer_schema_length=None)


@workflow
def tune(
    workspace: Workspace, *, trials: int | None = None, minutes: float | None = None, apply: bool = False
) -> TuningResult:
    """Search the configured family's settings, for so many `trials` in all or so many `minutes`.

    `apply` writes the winner to clickgate.yaml, if it is confirmed.

    >>> clickgate.tune("ads", trials=2).table.height
    2
    """
    if (trials is not None and trials < 1) or (minutes is not None and not minutes > 0):
        raise InputError("The numbers of trials and of minutes must be above zero.")
    with workspace.ledger.lock("tune"):
        search = Search(workspace.storage, workspace.config, plan_rows(workspace.storage, workspace.config))
        track = Tracker(workspace.storage, workspace.config)
        with opened_bench(workspace, search.rows) as bench:
            search.run(bench, trials or (None if minutes else DEFAULT_TRIALS), minutes, track.searched)
            if (best := search.best) is None:
                raise RefusedError(
                    f"None of {len(search.trials)} trials finished within gate.max_megabytes and "
                    "gate.max_microseconds_per_row. Run more trials, or raise the budgets."
                )
            tuned = TuningResult(
                best=nested(best.changes), trials=search.trials, summary="No trial beat today's settings."
            )
            if best.changes:
                tuned = _confirm(bench, tuned, f"trial {best.number}", track)
        search.close()
    config, summary, applied = workspace.config, tuned.summary, apply and tuned.confirmed
    if applied:
        _apply(workspace, tuned.best)
    if changes := differences(
        *(one.model_dump(mode="json") for one in (config, override(config, tuned.best)))
    ):
        named = "; ".join(f"{name} {change}" for name, change in changes.items())
        summary += f" Written to {CONFIG_FILE}: {named}." if applied else f" Not written: {named}."
    text = f"Tuned {config.model} in {len(tuned.trials)} trials. {summary}"
    entry = journal.Entry(time=workspace.now(), kind="tuning", subject=config.model, text=text, actor=login())
    journal.add(workspace.ledger, entry)
    return tuned.model_copy(
        update={"applied": applied, "summary": summary, "warnings": tuple(bench.warnings)}
    )


def _confirm(bench: Bench, tuned: TuningResult, name: str, track: Tracker) -> TuningResult:
    """Train the winner against today's settings, with new seeds: the search chose it for its luck too."""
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


def _judged(config: Config, tuned: TuningResult, today: Trial, winner: Trial) -> TuningResult:
    assert winner.gain is not None
    task = objectives_of(config.log_schema).main.task
    gain = task.describe_gain(winner.gain.value, winner.gain.low, winner.gain.high)
    confirmed = winner.within_budget and (winner.gain.low > 0 or not today.within_budget)
    harmed = [
        name
        for name, one in winner.objectives.items()
        if one.gain and one.gain.high < 0 and one.gain.value < -config.gate.margin
    ]
    if confirmed and harmed and today.within_budget:
        confirmed, verdict = False, f"It is not confirmed: it is surely worse on {', '.join(harmed)}."
    elif not confirmed:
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

"""Searching the settings, confirming the winner on other rows, and writing it to clickgate.yaml."""

import shutil
from typing import Any

import polars as pl

from clickgate.config.changes import nested, rewritten
from clickgate.config.loading import CONFIG_FILE
from clickgate.config.values import Frozen
from clickgate.errors import InputError, RefusedError
from clickgate.pipeline.identity import model_settings
from clickgate.storage.files import whole_file
from clickgate.storage.workspace import Workspace
from clickgate.tasks import task_of
from clickgate.tracking import Tracker
from clickgate.workbench.search import Search
from clickgate.workbench.search_trial import Searched
from clickgate.workbench.trials import Trial, with_changes
from clickgate.workflows.calling import workflow
from clickgate.workflows.experiments import opened_bench, usable_boundaries

DEFAULT_TRIALS = 30


class Tuned(Frozen):
    best: dict[str, Any]
    """The winner's changes, as they would stand in clickgate.yaml. Empty if today's settings won."""
    trials: list[Searched]
    today: Trial | None = None
    winner: Trial | None = None
    """These two were trained again, pruned, and measured on rows that the search did not use."""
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
        search, track = Search(workspace, usable_boundaries(workspace)), Tracker(workspace)
        with opened_bench(workspace, search.boundaries) as bench:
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
                today = track.tried(bench.run("today's settings", workspace))
                winner = track.tried(
                    bench.run(f"trial {best.number}", with_changes(workspace, tuned.best, "tune"))
                )
                tuned = _confirmed(workspace, tuned, today, winner)
        search.close()
    if apply and tuned.confirmed:
        _apply(workspace, tuned.best)
        return tuned.model_copy(
            update={"applied": True, "summary": f"{tuned.summary} It is in {CONFIG_FILE}."}
        )
    return tuned


def _confirmed(workspace: Workspace, tuned: Tuned, today: Trial, winner: Trial) -> Tuned:
    assert winner.gain is not None
    task = task_of(workspace.config.log_schema)
    gain = task.describe_gain(winner.gain.value, winner.gain.low, winner.gain.high)
    confirmed = winner.within_budget and (winner.gain.value > 0 or not today.within_budget)
    if not confirmed:
        verdict = "It is not confirmed" + (
            "." if winner.within_budget else ": it is over the gate's budgets."
        )
    elif not today.within_budget:
        verdict = "It is confirmed, since today's settings are over the gate's budgets."
    else:
        verdict = "It is confirmed" + ("." if winner.gain.low > 0 else ", though the gain may be chance.")
    summary = f"On rows that the search did not use, {winner.name} changes {task.metric} by {gain}. {verdict}"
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

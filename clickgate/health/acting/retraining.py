"""Decides when drift has lasted long enough, and left enough rows, for a new model to learn it."""

import math
from collections.abc import Sequence
from datetime import datetime

from clickgate.config import Config
from clickgate.config.schema import Columns
from clickgate.config.values import MICROSECOND
from clickgate.health import training_runs
from clickgate.health.readings import RETRAINABLE, Alert, Window
from clickgate.health.state import DriftStreak, Event, MonitorState
from clickgate.labels.gaps import EPOCH
from clickgate.labels.served.windows import batch_of
from clickgate.registry import deployments
from clickgate.storage import extents, partitions
from clickgate.storage.ledger import Ledger
from clickgate.storage.stores import Storage
from clickgate.training.data.onset import record_onset
from clickgate.training.data.split import rows_set_aside, rows_since


def update_streak(
    ledger: Ledger, config: Config, state: MonitorState, window: Window, alerts: Sequence[Alert]
) -> MonitorState:
    """Count the window towards retraining if it shows drift or decay, and end the streak if it does not.

    A window with a fault or too few rows changes nothing. A column that has gone missing counts as a fault,
    because a model that was fitted to such rows would learn to do without it.
    """
    lead = window.readings[0] if window.readings else None
    if not lead or window.tally.fault or lead.rows < config.monitoring.min_rows or _gone_missing(window):
        return state
    if not any(alert.kind in RETRAINABLE for alert in alerts):
        return state.but(streak=None)
    if state.streak and state.streak.version == lead.version:
        return state.but(streak=state.streak.model_copy(update={"windows": state.streak.windows + 1}))
    return state.but(
        streak=DriftStreak(version=lead.version, onset=_start_in_log(ledger, config.columns, window))
    )


def decide(
    storage: Storage, config: Config, state: MonitorState, now: datetime, *, starts_training: bool
) -> tuple[MonitorState, bool]:
    """Whether to retrain now. If so, record the onset, by which the next training weighs its rows.

    The cool-down begins at once if the caller `starts_training` itself. Otherwise retraining stays due until
    such a caller comes, or until a training that began meanwhile has finished.
    """
    settings, streak, due = config.monitoring.retraining, state.streak, state.retraining_due
    if due and (run := training_runs.latest(storage.ledger)) and run.answers == due:
        if run.is_running:
            return state.but(waiting="a training is running"), False
        if run.finished:
            state, due = state.but(retrained=run.finished), None
    state = state.but(waiting=None, retraining_due=None)
    if settings.enabled and (gone := _gone_missing(state.last_window)):
        return state.but(waiting=f"{', '.join(gone)} went missing, which retraining would not mend"), False
    champion = deployments.current(storage.ledger).state.champion
    if not (settings.enabled and streak and streak.version == champion):
        return state, False
    if waiting := _reason_to_wait(storage, config, state, streak, now):
        return state.but(waiting=waiting), False
    since = streak.onset - settings.look_back
    record_onset(storage.ledger, since)
    if not starts_training:
        return state.but(retraining_due=due or now), True
    why = f"a change began at {since:%F %R} UTC and has lasted {streak.windows} windows"
    event = Event(time=now, kind="retraining", text=f"Asked for retraining: {why}")
    return state.but(retrained=now).with_events(event), True


def _reason_to_wait(
    storage: Storage, config: Config, state: MonitorState, streak: DriftStreak, now: datetime
) -> str | None:
    settings = config.monitoring.retraining
    last = state.last_window
    if last and ((last.tally.fault and not last.provisional) or not last.tally.served):
        return "traffic or clicks have stopped"
    if streak.windows < settings.windows:
        return f"the change has lasted {streak.windows} of {settings.windows} windows"
    if state.retrained and now < state.retrained + settings.cool_down:
        return f"it is cooling down until {state.retrained + settings.cool_down:%F %R} UTC"
    since_onset = rows_since(storage, streak.onset)
    total = rows_since(storage, streak.onset - settings.look_back) if settings.look_back else since_onset
    set_aside = rows_set_aside(storage, config.split, total)
    if (spare := math.floor(since_onset - set_aside + 1e-6)) < settings.min_train_rows:
        return f"{max(spare, 0):,} of {settings.min_train_rows:,} training rows have arrived since the onset"
    return None


def _gone_missing(window: Window | None) -> list[str]:
    columns = window.readings[0].columns if window and window.readings else ()
    return [column.name for column in columns if column.went_missing]


def _start_in_log(ledger: Ledger, columns: Columns, window: Window) -> datetime:
    """The window's start as a `_time` of the log. Without timestamps, new rows follow the newest stored."""
    if columns.time:
        return window.start
    own = (p for p in partitions.of_batch(ledger, batch_of(window.end)) if p.kind == partitions.LOG)
    next_time = (extents.newest_time(ledger, partitions.LOG) or EPOCH) + MICROSECOND
    return min((partition.first_time for partition in own), default=next_time)

"""Replays the stored log a day at a time, to show how each day's champion would have done on the next."""

import datetime as dt
import logging
import math
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from clickgate.config import Config
from clickgate.config.loading import override
from clickgate.config.schema import ID, TIME
from clickgate.config.values import MICROSECOND, Frozen
from clickgate.errors import InputError
from clickgate.evaluation.report import days as chart
from clickgate.feature_repo.store import FeastStore
from clickgate.features.store import FeatureStore
from clickgate.features.tables.pieces import BEGINNING, Span
from clickgate.objectives.comparing import LabelledRows
from clickgate.objectives.metrics import Measures
from clickgate.registry import deployments, verdicts, versions
from clickgate.storage import partitions
from clickgate.storage.stores import Storage
from clickgate.training.data.split import choose_boundaries, picked_rows
from clickgate.training.data.stored_columns import require_usable
from clickgate.training.search.trials import with_changes
from clickgate.workflows.calling import workflow
from clickgate.workflows.experiments import plot_file, read_changes
from clickgate.workflows.planning import side_kinds
from clickgate.workflows.replaying import new_workspace, promote_if_passed, train_in_process
from clickgate.workflows.workspace import Workspace

logger = logging.getLogger(__name__)

_DAY, _MOST_MEASURED_ROWS = dt.timedelta(days=1), 1_000_000
_OUTSIDE = {"stores", "compute", "tracking", "kubeflow"}
"""The settings by which the scratch workspace would reach beyond its own folder."""


class BacktestDay(Measures):
    """One day, with the measures of that morning's champion. Without a champion it has only its `rows`."""

    day: dt.date
    champion_from: dt.date | None = None
    """The day on whose morning that champion was trained."""
    retrain: str | None = None
    """`routine` or `full`, or None if this morning's rows did not allow a training."""
    verdict: str | None = None
    """The gate's answer to this morning's retrain."""
    reason: str


class Backtest(Frozen):
    """How the champion of each day would have done."""

    days: tuple[BacktestDay, ...]
    plot: Path
    warnings: tuple[str, ...] = ()

    @property
    def table(self) -> pl.DataFrame:
        """One row a day."""
        return pl.DataFrame([day.model_dump() for day in self.days], infer_schema_length=None)


@workflow
def backtest(
    workspace: Workspace,
    changes: str | Path | Mapping[str, Any] | None = None,
    *,
    days: int = 7,
    plot: str | Path | None = None,
) -> Backtest:
    """Train, judge and promote on each morning of the log's last `days`, and measure that day's champion.

    It uses today's settings with `changes`, a YAML file or a dictionary. Nothing is registered.

    >>> [day.retrain for day in clickgate.backtest("ads", {"model": "lr"}, days=1).days]
    ['full']
    """
    storage, target = workspace.storage, plot_file(plot or workspace.root / "backtest.png")
    config = _changed(workspace, changes or {})
    spans, warnings = _last_days(storage, workspace.config, days), require_usable(storage, config)
    features = FeastStore(storage, config, warn=warnings.append)
    with tempfile.TemporaryDirectory(dir=storage.state("compare")) as folder:
        found = tuple(_replayed(workspace.with_config(config), features, spans, Path(folder)))
    FeastStore(storage, workspace.config).publish()  # It drops the feature views that only the changes had.
    chart.plot({one.day: one for one in found}, target)
    return Backtest(days=found, plot=target, warnings=tuple(warnings))


def _changed(workspace: Workspace, changes: str | Path | Mapping[str, Any]) -> Config:
    """Unlike a trial, a backtest may also change the split and the gate."""
    origin, given = (
        ("The change", changes) if isinstance(changes, Mapping) else (str(changes), read_changes(changes))
    )
    today = override(workspace.config, {key: given[key] for key in given.keys() & {"split", "gate"}}, origin)
    return with_changes(workspace.storage, today, given, origin)


def _last_days(storage: Storage, config: Config, count: int) -> list[Span]:
    """The last days in UTC that have rows before the gate's holdout, but never the first of the log."""
    if count < 1:
        raise InputError("A backtest needs at least one day.")
    if config.columns.time is None:
        raise InputError("A backtest needs columns.time: without it the log has no days.")
    end, midnights = choose_boundaries(storage, config).holdout_from - MICROSECOND, set[dt.datetime]()
    for partition in partitions.stored(storage.ledger, partitions.LOG, until=end):
        times = partitions.scan(storage, partition).filter(pl.col(TIME) <= end)
        midnights.update(times.select(pl.col(TIME).dt.truncate(_DAY).unique()).collect().to_series())
    if len(midnights) < 2:
        raise InputError(
            "A backtest needs rows of two days before the holdout: one to learn, and one to measure."
        )
    return [Span(first, min(first + _DAY - MICROSECOND, end)) for first in sorted(midnights)[1:][-count:]]


def _replayed(
    real: Workspace, features: FeatureStore, spans: list[Span], folder: Path
) -> Iterator[BacktestDay]:
    """Features are joined as of each row's time, so the real store's show no row anything of its future."""
    settings = real.config.model_dump(mode="json", exclude_unset=True, exclude=_OUTSIDE)
    own = {"clock": "simulated", "source": {"folder": "incoming", "kafka": None}}
    scratch, delivered = new_workspace(override(Config.model_validate(settings), own), folder), BEGINNING
    for span in spans:
        logger.info(f"Replaying {span.first:%F}")
        scratch.storage.set_clock(span.first)
        _deliver(real, scratch, Span(delivered, span.first - MICROSECOND))
        delivered, retrained = span.first, _retrain(scratch, features)
        yield BacktestDay(day=span.first.date(), **retrained, **_measured(real, scratch, features, span))


def _deliver(real: Workspace, scratch: Workspace, span: Span) -> None:
    for kind in (partitions.LOG, *side_kinds(real.config), *map(partitions.events, real.config.objectives)):
        for partition in partitions.stored(real.ledger, kind, since=span.first, until=span.last):
            rows = partitions.scan(real.storage, partition).filter(pl.col(TIME).is_between(*span)).collect()
            if rows.height:
                partitions.append(scratch.storage, kind, rows)


def _retrain(scratch: Workspace, features: FeatureStore) -> dict[str, Any]:
    try:
        name = train_in_process(scratch, features)
    except InputError as error:  # Such as too few rows, on the log's first days.
        return {"reason": str(error)}
    judged, lineage = (
        verdicts.latest(scratch.ledger, name),
        versions.get(scratch.ledger, name).manifest.lineage,
    )
    assert judged
    promote_if_passed(scratch, name)
    kind = "routine" if lineage.continued else "full"
    return {"retrain": kind, "verdict": judged.verdict.outcome, "reason": judged.verdict.reason}


def _measured(real: Workspace, scratch: Workspace, features: FeatureStore, span: Span) -> dict[str, Any]:
    schema = real.config.log_schema
    stored = partitions.stored(real.ledger, partitions.LOG, since=span.first, until=span.last)
    every = picked_rows(real.storage, real.config, stored, schema, schema.log_fields, as_served=True)
    every = every.filter(pl.col(TIME).is_between(*span))
    step = max(math.ceil(every.select(pl.len()).collect().item() / _MOST_MEASURED_ROWS), 1)
    rows = every.filter(pl.col(schema.columns.user or ID).hash() % step == 0) if step > 1 else every
    if (name := deployments.current(scratch.ledger).state.champion) is None:
        return {"rows": rows.select(pl.len()).collect().item()}
    champion, joined = versions.get(scratch.ledger, name), features.join(rows.collect(), schema)
    measures = Measures(rows=0)
    if joined.height:
        measures = LabelledRows(joined, schema).measure(
            versions.load_model(scratch.files, champion).score(joined)
        )
    return {"champion_from": champion.created.date(), **measures.model_dump()}

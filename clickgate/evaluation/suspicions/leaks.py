"""Reads the rows that `outcomes` and `side_tables` need, and turns what they find into checks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from clickgate.config.schema import ID, TIME, WEIGHT, Schema
from clickgate.evaluation.candidates import Candidate
from clickgate.evaluation.evidence import Holdout
from clickgate.evaluation.stored_log import StoredLog
from clickgate.evaluation.suspicions.outcomes import find_outcomes
from clickgate.evaluation.suspicions.side_tables import find_leaks
from clickgate.evaluation.verdict import Check, CheckKind, listed
from clickgate.features import stages
from clickgate.features.views import View, views
from clickgate.ingestion.stored.fields import scan_as
from clickgate.ingestion.values.cells import column
from clickgate.labels.events.labelling import Events
from clickgate.objectives import objectives_of
from clickgate.objectives.maturity import as_measured
from clickgate.storage import partitions
from clickgate.storage.partitions import Partition

_HOLDOUT_ROWS, _LOG_ROWS, _MOST_KEYS = 50_000, 2_000_000, 50_000
_BACKDATED = timedelta(minutes=1)
"""A side table's rows reach into the past if they hold from this long before they were delivered."""
_KEY = "_key"

_WORDS: dict[CheckKind, tuple[str, str, str]] = {
    "outcomes": (
        "No column settles the label as an outcome of the impression would.",
        "The {} may be known only after the impression",
        "No request could give it, so take it out of clickgate.yaml, with whatever is derived from it.",
    ),
    "side_tables": (
        "No side table's column was found to be computed from the rows that it is joined to.",
        "The side-table {} must have been computed from the labels of the rows that it is joined to",
        "A lifetime total or rate tells past rows their own future. Use the entity's `counts` instead, or "
        "deliver the values as they stood at each date and set the entity's `time`.",
    ),
}
"""For each check: what it says when it passes, how it names the fault, and its advice."""


def leak_checks(
    log: StoredLog, holdout: Holdout, challenger: Candidate, champion: Candidate | None
) -> list[Check]:
    """Look for outcomes among the challenger's columns, and for labels in its side tables.

    A column that was suspected in the champion is accepted, since a person promoted it all the same.
    """
    earlier_checks = champion.verdict.checks if champion and champion.verdict else ()
    accepted = {check.kind: check.columns for check in earlier_checks}
    schema, checks = holdout.schema, []
    leaks: dict[str, str] = {}
    if tables := [view for view in views(schema) if not view.rolling]:
        for view in tables:
            leaks |= _leaks_of(log, schema, view, since=challenger.manifest.lineage.first_time)
        checks.append(_check("side_tables", leaks, accepted))
    samples = _samples(holdout, challenger.reference())
    outcomes = find_outcomes(samples)
    for objective in objectives_of(schema).further:
        measured = (sample.of(objective) for sample in samples)
        known = [replace(one, rows=one.rows.filter(one.weights > 0)) for one in measured]
        outcomes = {
            name: f"for {objective.name}, {sign}" for name, sign in find_outcomes(known).items()
        } | outcomes
    outcomes = {name: sign for name, sign in outcomes.items() if not schema.sources([name]) & leaks.keys()}
    return [_check("outcomes", outcomes, accepted), *checks]


def _check(kind: CheckKind, signs: Mapping[str, str], accepted: Mapping[CheckKind, Collection[str]]) -> Check:
    clean, fault, advice = _WORDS[kind]
    if new := [name for name in signs if name not in accepted.get(kind, ())]:
        how = "; ".join(f"{name}: {signs[name]}" for name in new)
        return Check.holding(
            kind, f"{fault.format(listed(new))} ({how}). {advice}", [*accepted.get(kind, ()), *new]
        )
    if signs:
        clean = (
            f"The {listed(list(signs))} may give the label away, but a person accepted that for the champion."
        )
    return Check.of(kind, "pass", clean, columns=tuple(accepted.get(kind, ())))


def _samples(holdout: Holdout, reference: pl.DataFrame | None) -> list[Holdout]:
    """The holdout, and the holdout together with a sample of the learned rows.

    The first shows a column that has only lately become an outcome, and the second shows a rare one.
    """
    newest = holdout.rows.sample(min(holdout.rows.height, _HOLDOUT_ROWS), seed=0)
    frames = [newest]
    if reference is not None:
        learned = reference.drop_nulls(ID).join(newest, on=ID, how="anti")
        frames.append(pl.concat([newest, learned], how="diagonal_relaxed"))
    return [Holdout(rows, holdout.schema) for rows in frames]


def _leaks_of(log: StoredLog, schema: Schema, view: View, since: datetime) -> dict[str, str]:
    """The leaking columns of a side table. A key's values at its first row are held against all its labels.

    Only rows from before a delivery can be in it, so later rows are not read.
    """
    storage, config, features = log.storage, log.config, log.features
    table = partitions.stored(storage.ledger, partitions.side_table(view.entity))
    until = max((p.created for p in table if p.first_time < p.created - _BACKDATED), default=None)
    if until is None or not (reached := _newest(log.partitions, since, until)):
        return {}
    needed = schema.sources(view.keys)
    scanned = scan_as(storage, config, reached, schema, [f for f in schema.log_fields if f.name in needed])
    rows = stages.complete(
        Events.of(storage, schema, since)
        .label(scanned.filter(pl.col(TIME).is_between(since, until)).sort(TIME, ID).collect())
        .drop(ID),
        schema,
        storage.now(),
        lambda frame, some: features.look_up(frame, schema, some),
        view.keys,
    )
    keyed = rows.with_columns(stages.key_of(view).alias(_KEY)).drop_nulls(_KEY)
    if keyed.is_empty():
        return {}
    keyed = keyed.filter(pl.col(_KEY).hash().rank("dense") <= _MOST_KEYS)
    keyed = keyed.with_columns(pl.col(_KEY).rank("dense").cast(pl.Int64) - 1)
    firsts = keyed.unique(_KEY, keep="first").sort(_KEY).select(TIME, *map(column, view.keys))
    values = features.look_up(firsts, schema, [view])[[name for name, _ in view.fields]]
    leaks: dict[str, str] = {}
    for objective in objectives_of(schema):
        measured = as_measured(objective, keyed)
        # A young row's label is scaled up and its weight down, which would pass for the spread of a leak.
        if not objective.is_main:
            measured = measured.with_columns(pl.col(WEIGHT) * (pl.col(objective.maturity) == 1))
        labels, weights = (
            measured[name].to_numpy().astype(np.float64) for name in (objective.column, WEIGHT)
        )
        if weights.any():
            found = find_leaks(
                values, keyed[_KEY].to_numpy(), labels, weights, are_clicks=objective.task.predicts_clicks
            )
            leaks = found | leaks
    return leaks


def _newest(stored: Sequence[Partition], since: datetime, until: datetime) -> list[Partition]:
    """The partitions that hold the newest `_LOG_ROWS` rows of that span."""
    within = [
        partition for partition in stored if partition.last_time >= since and partition.first_time <= until
    ]
    chosen, rows = [], 0
    for partition in sorted(within, key=lambda partition: partition.first_time, reverse=True):
        if rows < _LOG_ROWS:
            chosen.append(partition)
            rows += partition.rows
    return chosen[::-1]

"""The checks for columns that give the label away, with the stored rows that they need."""

import io
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.schema import ID, LABEL, TIME, WEIGHT, Schema
from clickgate.evaluation.evidence import Holdout
from clickgate.evaluation.outcomes import find_outcomes
from clickgate.evaluation.side_tables import find_leaks
from clickgate.evaluation.verdict import Check, CheckKind, listed
from clickgate.features import stages
from clickgate.features.store import FeatureStore
from clickgate.features.views import View, views
from clickgate.ingest.stored.fields import scan_as
from clickgate.ingest.values.cells import column
from clickgate.storage import partitions
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage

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


def leak_checks(
    storage: Storage,
    config: Config,
    features: FeatureStore,
    stored: Sequence[Partition],
    holdout: Holdout,
    reference: bytes | None,
    since: datetime,
    accepted: Mapping[CheckKind, Collection[str]],
) -> list[Check]:
    """`reference` is the challenger's sample of its rows, and `since` the time of the first that it learned.

    `accepted` holds the columns that were suspected in the champion, which a person then promoted.
    """
    schema, checks = holdout.schema, []
    leaks: dict[str, str] = {}
    if tables := [view for view in views(schema) if not view.rolling]:
        for view in tables:
            leaks |= _leaks_of(storage, config, features, stored, schema, view, since)
        checks.append(_check("side_tables", leaks, accepted))
    outcomes = find_outcomes(_samples(holdout, reference))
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


def _samples(holdout: Holdout, reference: bytes | None) -> list[Holdout]:
    """The holdout alone shows a column that has only lately become an outcome. More rows show a rare one."""
    newest = holdout.rows.sample(min(holdout.rows.height, _HOLDOUT_ROWS), seed=0)
    frames = [newest]
    if reference:
        learned = pl.read_parquet(io.BytesIO(reference)).drop_nulls(ID).join(newest, on=ID, how="anti")
        frames.append(pl.concat([newest, learned], how="diagonal_relaxed"))
    return [Holdout(rows, holdout.schema) for rows in frames]


def _leaks_of(
    storage: Storage,
    config: Config,
    features: FeatureStore,
    stored: Sequence[Partition],
    schema: Schema,
    view: View,
    since: datetime,
) -> dict[str, str]:
    """Each key's values at its first row are held against the labels of all its rows.

    Only rows from before a delivery can be in it, so later rows are not read.
    """
    table = partitions.stored(storage.ledger, partitions.side_table(view.entity))
    until = max((p.created for p in table if p.first_time < p.created - _BACKDATED), default=None)
    if until is None or not (reached := _newest(stored, since, until)):
        return {}
    needed = schema.sources(view.keys)
    scanned = scan_as(storage, config, reached, schema, [f for f in schema.log_fields if f.name in needed])
    rows = stages.complete(
        scanned.filter(pl.col(TIME).is_between(since, until)).sort(TIME, ID).drop(ID).collect(),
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
    labels, weights = (keyed[name].to_numpy().astype(np.float64) for name in (LABEL, WEIGHT))
    return find_leaks(values, keyed[_KEY].to_numpy(), labels, weights, are_clicks=schema.task == "binary")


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

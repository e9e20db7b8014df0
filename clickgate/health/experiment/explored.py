"""Tries a version on the logged requests that explored, and says what its click rate would have been."""

from collections.abc import Iterator
from contextlib import closing
from datetime import datetime

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.blend import parse_blend
from clickgate.config.schema import ID, TIME, Field
from clickgate.config.values import MICROSECOND
from clickgate.errors import InputError, NothingToDoError
from clickgate.features.store import FeatureStore
from clickgate.health.experiment import off_policy
from clickgate.health.experiment.lift import MIN_CLICKERS
from clickgate.health.experiment.off_policy import MOST_UNCOVERED, OffPolicy, Picks
from clickgate.health.outcomes import shown_since
from clickgate.ingestion.stored.as_served import served_fields
from clickgate.ingestion.stored.unread import UNREAD
from clickgate.labels.served import traffic, windows
from clickgate.labels.served.traffic import CHANCE, DRAW, MULTIPLIER, PLACE, PLACES, VALUE, traffic_lock
from clickgate.objectives.metrics import group_numbers
from clickgate.registry import versions
from clickgate.registry.versions import Version
from clickgate.scoring.batch import score_chunks
from clickgate.scoring.model import CompiledModel
from clickgate.storage import partitions
from clickgate.storage.stores import Storage

_OTHER_VALUE, _USER = "_other_value", "_user"
_WHOLE = 0.999
"""A request whose candidates' chances add up to less has lost some of them, as to an erasure."""


class Estimate(OffPolicy):
    """The click rate that a version would have had, going by the requests that explored."""

    version: str
    summary: str


def for_version(storage: Storage, config: Config, features: FeatureStore, version: Version) -> Estimate:
    model = versions.load_model(storage.files, version)
    if not model.task.predicts_clicks:
        raise NothingToDoError(f"An experiment compares click rates, and {version.name} predicts none.")
    since = _learned_through(storage, version)
    with traffic_lock(storage):
        found = list(_requests(storage, config, features, model, since))
    if not found:
        summary = (
            f"The logs cannot tell the click rate of {version.name}: no request has explored since the rows "
            "that it has learned. Set serving.explore, and report what is shown and clicked."
        )
        return Estimate(requests=0, uncovered=0, clicks=0, version=version.name, summary=summary)
    # An impression that was ranked twice has one label for two draws.
    requests, label = pl.concat(found).unique(ID, keep="none"), model.objectives.main.column
    with closing(shown_since(storage, config, since)) as shown:
        labelled = [requests.join(rows[ID, label], on=ID) for rows in shown]
    rows = pl.concat([requests.clear().with_columns(pl.lit(0, pl.Float32).alias(label)), *labelled])
    other, served = (
        Picks(rows[f"{one}_chance"].to_numpy(), rows[one].to_numpy()) for one in ("other", "served")
    )
    result = off_policy.estimate(
        other, served, rows[label].to_numpy().astype(np.float64), group_numbers(rows[_USER])
    )
    return Estimate(**dict(result), version=version.name, summary=_summary(result, version.name))


def _learned_through(storage: Storage, version: Version) -> datetime:
    """Rows that the version has learned would flatter it. Without times, any closed window may be one."""
    if version.manifest.log_schema.columns.time:
        return version.manifest.seen_through + MICROSECOND
    return min(version.created, windows.cursor(storage.ledger).closed_through)


def _requests(
    storage: Storage, config: Config, features: FeatureStore, model: CompiledModel, since: datetime
) -> Iterator[pl.DataFrame]:
    """For each request: its first candidate's id, and what each order's own first had to do with the draw."""
    schema, blend = model.schema, parse_blend(config.rank_by) if config.rank_by else None
    names = blend.names if blend else ()
    if lacking := [
        name for name in names if name in config.objective_names and name not in model.objectives.names
    ]:
        raise InputError(f"rank_by reads {lacking[0]}, which this version does not predict.")
    numbers = [name for name in names if name not in model.objectives.names]
    fields = dict((*(Field(name, "numeric") for name in numbers), *schema.log_fields, *served_fields(schema)))
    wanted, stored = [Field(*field) for field in fields.items()], traffic.logged(storage.ledger, since)

    def candidates() -> Iterator[pl.DataFrame]:
        for index, partition in enumerate(stored):
            if DRAW in (scan := partitions.scan(storage, partition)).collect_schema():
                place = (pl.int_range(pl.len()) + index * PLACES).alias(PLACE)
                keys = scan.select(place, ID, TIME, DRAW, CHANCE, VALUE, MULTIPLIER).filter(
                    pl.col(TIME) >= since
                )
                if (some := keys.collect()).height:
                    yield traffic.with_features(storage, stored, some, schema, wanted).drop(UNREAD)

    for rows in score_chunks(features, model, candidates(), config.serving.position):
        values = rows[model.objective.score_column].to_numpy()
        if blend:
            known = {one.name: rows[one.score_column].to_numpy() for one in model.objectives}
            values = blend.values(
                known | {n: rows[n].cast(pl.Float64, strict=False).to_numpy() for n in numbers}
            )
        user = rows[schema.columns.user] if schema.columns.user else pl.lit(None, pl.String)
        rows = rows.with_columns(
            (rows[MULTIPLIER] * values).alias(_OTHER_VALUE), pl.coalesce(user, DRAW).alias(_USER)
        )
        if not rows[_OTHER_VALUE].is_finite().all():
            raise InputError(
                f"rank_by gives no value for some logged candidates. They may lack {', '.join(numbers)}, "
                "which is logged only while rank_by reads it."
            )
        # A request's candidates are logged in the order of its reply.
        firsts = {"other": pl.col(_OTHER_VALUE).arg_max(), "served": pl.col(VALUE).arg_max()}
        yield (
            rows.group_by(DRAW)
            .agg(
                pl.col(ID, _USER).first(),
                pl.sum(CHANCE),
                *((first == 0).alias(name) for name, first in firsts.items()),
                *(pl.col(CHANCE).get(first).alias(f"{name}_chance") for name, first in firsts.items()),
            )
            .filter(pl.col(CHANCE) >= _WHOLE)
        )


def _summary(found: OffPolicy, name: str) -> str:
    rate, served, lift = found.click_rate, found.served_click_rate, found.lift
    if rate and served and lift:
        return (
            f"The first candidates of {name} would get a click rate of {rate.value:.3%} ({rate.low:.3%} to "
            f"{rate.high:.3%}), against {served.value:.3%} for those of the served order: a lift of "
            f"{lift.value:+.1%} ({lift.low:+.1%} to {lift.high:+.1%})."
        )
    opening = f"The logs cannot tell the click rate of {name}"
    if not found.requests:
        return f"{opening}: no exploring request's first candidate was shown longer ago than the click wait."
    if found.uncovered > MOST_UNCOVERED:
        return (
            f"{opening}: in {found.uncovered:.0%} of {found.requests:,} exploring requests, its first "
            "candidate or the served one had next to no chance of being drawn. Collect more requests, or try "
            "it as a canary."
        )
    return (
        f"{opening} yet: {found.requests:,} exploring requests give the weight of {found.clicks:.0f} clicks, "
        f"and it takes {MIN_CLICKERS} and as many non-clicks."
    )

"""The gate step: the only reader of the holdout. It scores compiled models, each on its own features."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.schema import SCORE, TIME, Schema
from clickgate.config.split import Split
from clickgate.config.values import MICROSECOND
from clickgate.errors import ClickgateError
from clickgate.evaluation.evidence import Holdout
from clickgate.evaluation.importance import Shuffling
from clickgate.evaluation.judge import Contender, Verdict, judge
from clickgate.evaluation.verdict import CheckKind
from clickgate.features.store import FeatureStore
from clickgate.features.tables.pieces import Span
from clickgate.registry import deployments, verdicts, versions
from clickgate.registry.judging.earlier import check_earlier_traffic
from clickgate.registry.judging.history import holdout_of
from clickgate.registry.judging.leaks import leak_checks
from clickgate.runtime.workers import Workers
from clickgate.scoring.model import load
from clickgate.scoring.timing import microseconds_per_row
from clickgate.storage import partitions
from clickgate.storage.ledger import Ledger
from clickgate.storage.manifest import EARLIER_FILE, MODEL_FILE, PARENT_FILE, REFERENCE_FILE, Manifest
from clickgate.storage.stores import Storage
from clickgate.training.data.shards import SHARD_ROWS, joined_shards
from clickgate.training.data.split import rows_between, rows_by_time

_SAMPLE_ROWS = 15_000
_SHUFFLED_CELLS, _FEWEST_SHUFFLED = 10_000_000, 1_000
"""Importance scores the rows once for each field, so a model with more fields gets fewer rows."""


@dataclass(frozen=True)
class Candidate:
    """A version, whether or not it is registered yet."""

    name: str
    manifest: Manifest
    read: Callable[[str], bytes]
    """One of its files, by name."""

    @classmethod
    def registered(cls, storage: Storage, name: str) -> "Candidate":
        version = versions.get(storage.ledger, name)
        return cls(
            version.name, version.manifest, functools.partial(versions.read_file, storage.files, version)
        )


def judge_candidate(
    storage: Storage, config: Config, features: FeatureStore, challenger: Candidate
) -> tuple[Verdict, pl.DataFrame]:
    """The verdict, and an even sample of the holdout with the challenger's scores."""
    # Never cached, and never passed in: a verdict names the champion of its own moment.
    names = {
        "champion": deployments.current(storage.ledger).state.champion,
        "anchor": deployments.anchor(storage.ledger, config.gate),
    }
    rivals = {role: Candidate.registered(storage, name) for role, name in names.items() if name}
    stored = partitions.stored(storage.ledger, partitions.LOG)
    marks = [candidate.manifest.seen_through for candidate in (challenger, *rivals.values())]
    first, last = _holdout_span(storage, config.split, stored, after=max(marks))
    joined: dict[str, pl.DataFrame] = {}

    def rows_for(schema: Schema) -> pl.DataFrame:
        if (key := schema.model_dump_json()) not in joined:
            shards = list(
                joined_shards(storage, config, features, stored, schema, Span(first, last), lambda r: r)
            )
            joined[key] = pl.concat(
                shards or [features.join(rows_between(storage, config, stored, schema, first, last), schema)],
                how="diagonal",
            )
        return joined[key]

    def contender(candidate: Candidate, file: str = MODEL_FILE) -> Contender:
        schema = candidate.manifest.log_schema
        return _contender(candidate, file, rows_for(schema), features.workers_for(schema))

    schema = challenger.manifest.log_schema
    rows, scored = rows_for(schema), contender(challenger)
    holdout = holdout_of(storage, config, stored, schema, rows, first)
    champion = contender(rivals["champion"]) if "champion" in rivals else None
    suspicions = leak_checks(
        storage,
        config,
        features,
        stored,
        holdout,
        _reference_of(challenger),
        challenger.manifest.lineage.first_time,
        _accepted_columns(storage.ledger, names["champion"]),
    )
    if champion:
        theirs = rivals["champion"].manifest.log_schema
        both = (scored, holdout), (champion, Holdout(rows_for(theirs), theirs))
        suspicions += filter(None, [check_earlier_traffic(storage, config, features, stored, *both)])
    verdict = judge(
        holdout,
        scored,
        config.gate,
        parent=contender(challenger, PARENT_FILE) if challenger.manifest.stages else None,
        champion=champion,
        anchor=contender(rivals["anchor"]) if "anchor" in rivals else None,
        earlier=contender(challenger, EARLIER_FILE) if challenger.manifest.has_earlier else None,
        suspicions=suspicions,
        seed=config.seed,
    )
    if verdict.rows_needed and (wanted := verdict.rows + verdict.rows_needed) > config.split.max_rows:
        cap = f" A holdout has at most split.max_rows rows, so raise that to {wanted:,} as well."
        verdict = verdict.model_copy(update={"reason": verdict.reason + cap})
    if scored.scores is None:
        return verdict, rows.clear()
    shuffled = min(_SAMPLE_ROWS, _SHUFFLED_CELLS // len(schema.fields) ** 2)
    if (
        scored.score
        and "challenger" in verdict.measures
        and holdout.scarcest
        and shuffled >= _FEWEST_SHUFFLED
    ):
        importance = Shuffling(holdout, scored.score, shuffled).importance()
        verdict = verdict.model_copy(update={"importance": importance})
    sample = rows.with_columns(pl.Series(SCORE, scored.scores))
    return verdict, sample.gather_every(max(-(-sample.height // _SAMPLE_ROWS), 1))


def _reference_of(candidate: Candidate) -> bytes | None:
    try:
        return candidate.read(REFERENCE_FILE)
    except ClickgateError:  # Monitoring reports a damaged sample. The holdout will do here.
        return None


def _accepted_columns(ledger: Ledger, champion: str | None) -> dict[CheckKind, tuple[str, ...]]:
    judged = verdicts.latest(ledger, champion) if champion else None
    return {check.kind: check.columns for check in (judged.verdict.checks if judged else ()) if check.kind}


def _holdout_span(
    storage: Storage, split: Split, stored: Sequence[partitions.Partition], after: datetime
) -> tuple[datetime, datetime]:
    """The newest rows after `after`, up to the cap. The span is empty if there are none."""
    later = [partition for partition in stored if partition.last_time > after]
    if not later:
        return after + MICROSECOND, after
    newer_rows = pl.col("rows").cum_sum(reverse=True) - pl.col("rows")
    stamps = rows_by_time(storage, later).filter(pl.col(TIME) > after, newer_rows < split.max_rows)
    return stamps[TIME][0], stamps[TIME][-1]


def _contender(candidate: Candidate, file: str, rows: pl.DataFrame, workers: Workers) -> Contender:
    name = {PARENT_FILE: "parent", EARLIER_FILE: "before catching up"}.get(file, candidate.name)
    seen_through = candidate.manifest.seen_through
    try:
        model = load(candidate.read(file), sendable=workers.are_remote)
    except ClickgateError as error:
        return Contender(name, None, seen_through, 0, float("nan"), problem=str(error))
    speed = microseconds_per_row(model, rows) if rows.height else 0.0
    fields = tuple(field.name for field in model.schema.fields)
    scores = np.concatenate([np.empty(0), *workers.map(model.score, rows.iter_slices(SHARD_ROWS))])
    return Contender(name, scores, seen_through, model.weight_bytes, speed, fields=fields, score=model.score)

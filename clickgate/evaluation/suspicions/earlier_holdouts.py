"""Reads the holdouts of the latest champions, and runs the check of `earlier_traffic` on them."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import numpy as np
import polars as pl

from clickgate.config.schema import TIME, Schema
from clickgate.config.values import MICROSECOND
from clickgate.errors import ClickgateError
from clickgate.evaluation.candidates import Candidate
from clickgate.evaluation.evidence import Contender, Holdout
from clickgate.evaluation.importance import Shuffling
from clickgate.evaluation.preconditions import score_problem
from clickgate.evaluation.stored_log import StoredLog
from clickgate.evaluation.suspicions.earlier_traffic import (
    EarlierTraffic,
    Score,
    Scorer,
    earlier_traffic_check,
    is_doubtful,
)
from clickgate.evaluation.verdict import Check
from clickgate.features.tables.pieces import Span
from clickgate.scoring.model import load
from clickgate.storage.manifest import MODEL_FILE

_MOST_ROWS = 20_000
_VERSION = "_holdout_of"


def check_earlier_traffic(
    log: StoredLog,
    challenger: tuple[Contender, Holdout],
    champion: tuple[Contender, Holdout],
    latest_champions: Sequence[Candidate],
) -> Check | None:
    """Each model comes with the holdout as it was joined for it. None if the two cannot be compared."""
    (ours, holdout), (theirs, today) = challenger, champion
    is_unscored = any(score_problem(holdout, model) for model in (ours, theirs))
    if is_unscored or not (ours.score and theirs.score) or holdout.scarcest < log.config.gate.min_clicks:
        return None
    mine, other = (holdout.quality(np.asarray(model.scores, np.float64)) for model in (ours, theirs))
    today = Holdout(_sample_of(today.rows), today.schema)
    doubtful = _doubtful_traffic(
        log,
        _earlier_holdouts(latest_champions, today),
        challenger=(ours.score, holdout.schema),
        champion=(theirs.score, today.schema),
        gain=mine.value - other.value,
    )
    return earlier_traffic_check(doubtful, today, Shuffling(holdout, ours.score, _MOST_ROWS))


def _doubtful_traffic(
    log: StoredLog,
    holdouts: Sequence[tuple[Candidate, Span]],
    challenger: tuple[Score, Schema],
    champion: tuple[Score, Schema],
    gain: float,
) -> Iterator[EarlierTraffic]:
    """The earlier holdouts that need a closer look. `gain` is the challenger's over the champion today."""
    if not holdouts:
        return

    def joined(schema: Schema) -> pl.DataFrame:
        parts = (
            _sample_of(log.rows(schema, span)).with_columns(pl.lit(version.name).alias(_VERSION))
            for version, span in holdouts
        )
        return log.features.join(pl.concat(parts), schema)

    (our_score, our_schema), (their_score, their_schema) = challenger, champion
    theirs = joined(their_schema)
    ours = theirs if our_schema.can_score_rows_of(their_schema) else joined(our_schema)
    for version, _ in holdouts:
        its_rows = pl.col(_VERSION) == version.name
        rows = Holdout(theirs.filter(its_rows), their_schema)
        rivals = Scorer(our_score, ours.filter(its_rows)), Scorer(their_score, rows.rows)
        if rows.scarcest < log.config.gate.min_clicks or not is_doubtful(rows, *rivals, gain):
            continue
        try:
            model = load(version.read(MODEL_FILE))
        except ClickgateError:  # An earlier champion that has been cleared or damaged serves nobody.
            continue
        reference = version.reference()
        known = (rows.rows if reference is None else reference).sort(TIME)
        own = Scorer(model.score, rows.rows)
        yield EarlierTraffic(version.name, rows, *rivals, own, model.unknown_counts, known)


def _earlier_holdouts(champions: Sequence[Candidate], today: Holdout) -> list[tuple[Candidate, Span]]:
    """The holdouts of the champions that read today's fields, each cut off where `today` begins."""
    end: datetime = today.rows.select(pl.min(TIME)).item()
    spans = {}
    for version in champions:
        if (verdict := version.verdict) is None:
            continue
        first, last = verdict.first_time, verdict.last_time
        if (
            first
            and last
            and first < end
            and set(version.manifest.log_schema.fields) == set(today.schema.fields)
        ):
            spans[version.name] = version, Span(first, min(last, end - MICROSECOND))
        if any(check.held for check in verdict.checks if check.kind == "earlier_traffic"):
            break  # A person promoted it all the same, and so accepted the change.
    return list(spans.values())


def _sample_of(rows: pl.DataFrame) -> pl.DataFrame:
    """At most `_MOST_ROWS` rows. The same places are drawn from any frame of this height."""
    return rows.filter(pl.int_range(pl.len()).shuffle(0) < _MOST_ROWS)

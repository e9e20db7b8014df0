"""The check on earlier traffic, with the stored rows that it needs: the holdouts of the latest champions."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.schema import TIME, Schema
from clickgate.config.values import MICROSECOND
from clickgate.errors import ClickgateError
from clickgate.evaluation.earlier_traffic import EarlierTraffic, Scorer, earlier_traffic_check, is_doubtful
from clickgate.evaluation.evidence import Contender, Holdout
from clickgate.evaluation.importance import Shuffling
from clickgate.evaluation.preconditions import score_problem
from clickgate.evaluation.verdict import Check
from clickgate.features.store import FeatureStore
from clickgate.features.tables.pieces import Span
from clickgate.registry import deployments, verdicts, versions
from clickgate.storage.ledger import Ledger
from clickgate.storage.manifest import REFERENCE_FILE
from clickgate.storage.partitions import Partition
from clickgate.storage.stores import Storage
from clickgate.training.data.split import rows_between

_CHAMPIONS = 3
"""A mistake may have begun before the champion's own holdout, so those of its forerunners are tried too."""
_MOST_ROWS = 20_000
_VERSION = "_holdout_of"


def check_earlier_traffic(
    storage: Storage,
    config: Config,
    features: FeatureStore,
    stored: Sequence[Partition],
    challenger: tuple[Contender, Holdout],
    champion: tuple[Contender, Holdout],
) -> Check | None:
    """Each model comes with the holdout as joined for it. None where they cannot be compared."""
    (ours, holdout), (theirs, today) = challenger, champion
    is_unscored = any(score_problem(holdout, model) for model in (ours, theirs))
    if is_unscored or not ours.score or holdout.scarcest < config.gate.min_clicks:
        return None
    mine, other = (holdout.quality(np.asarray(model.scores, np.float64)) for model in (ours, theirs))
    today = Holdout(_sample_of(today.rows), today.schema)
    gain = mine.value - other.value
    doubtful = _doubtful_traffic(storage, config, features, stored, today, theirs, ours, holdout.schema, gain)
    return earlier_traffic_check(doubtful, today, Shuffling(holdout, ours.score, _MOST_ROWS))


def _doubtful_traffic(
    storage: Storage,
    config: Config,
    features: FeatureStore,
    stored: Sequence[Partition],
    today: Holdout,
    champion: Contender,
    challenger: Contender,
    schema: Schema,
    gain: float,
) -> Iterator[EarlierTraffic]:
    """`today` is the holdout with the champion's fields, and `schema` is the challenger's."""
    assert champion.score and challenger.score
    spans = _earlier_holdouts(storage.ledger, champion.name, today)
    if not spans:
        return

    def joined(fields: Schema) -> pl.DataFrame:
        parts = (
            _sample_of(rows_between(storage, config, stored, fields, *span)).with_columns(
                pl.lit(name).alias(_VERSION)
            )
            for name, span in spans.items()
        )
        return features.join(pl.concat(parts), fields)

    theirs = joined(today.schema)
    ours = theirs if schema.can_score_rows_of(today.schema) else joined(schema)
    for name in spans:
        its_rows = pl.col(_VERSION) == name
        rows = Holdout(theirs.filter(its_rows), today.schema)
        rivals = Scorer(challenger.score, ours.filter(its_rows)), Scorer(champion.score, rows.rows)
        if rows.scarcest < config.gate.min_clicks or not is_doubtful(rows, *rivals, gain):
            continue
        version, reference = versions.get(storage.ledger, name), rows.rows
        try:
            model = versions.load_model(storage.files, version)
        except ClickgateError:  # An earlier champion that has been cleared or damaged serves nobody.
            continue
        with suppress(ClickgateError):  # Monitoring reports a damaged sample. The holdout will do here.
            reference = pl.read_parquet(
                io.BytesIO(versions.read_file(storage.files, version, REFERENCE_FILE))
            )
        own = Scorer(model.score, rows.rows)
        yield EarlierTraffic(name, rows, *rivals, own, model.unknown_counts, reference.sort(TIME))


def _earlier_holdouts(ledger: Ledger, champion: str, today: Holdout) -> dict[str, Span]:
    """Those of the latest champions that read the champion's fields, as far as they come before `today`."""
    end: datetime = today.rows.select(pl.min(TIME)).item()
    spans = {}
    for name in [champion, *reversed(deployments.current(ledger).state.previous)][:_CHAMPIONS]:
        judged, schema = verdicts.latest(ledger, name), versions.get(ledger, name).manifest.log_schema
        first, last = (judged.verdict.first_time, judged.verdict.last_time) if judged else (None, None)
        if first and last and first < end and set(schema.fields) == set(today.schema.fields):
            spans[name] = Span(first, min(last, end - MICROSECOND))
        if judged and any(check.held for check in judged.verdict.checks if check.kind == "earlier_traffic"):
            break  # A person promoted it all the same, and so accepted the change.
    return spans


def _sample_of(rows: pl.DataFrame) -> pl.DataFrame:
    """The same places are drawn from any frame of this height."""
    return rows.filter(pl.int_range(pl.len()).shuffle(0) < _MOST_ROWS)

"""Finds the rows on which to measure the importance of fields, and the fields that a model can do without."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import TIME
from clickgate.config.values import MICROSECOND
from clickgate.errors import InputError
from clickgate.evaluation.candidates import Candidate
from clickgate.evaluation.evidence import Holdout
from clickgate.evaluation.importance import Shuffling
from clickgate.features.store import FeatureStore
from clickgate.objectives.comparing import Difference
from clickgate.scoring.model import CompiledModel, load
from clickgate.storage import partitions
from clickgate.storage.manifest import EARLIER_FILE, MODEL_FILE
from clickgate.storage.stores import Storage
from clickgate.training.data.split import choose_boundaries, rows_between, rows_by_time

MOST_ROWS = 100_000


class UnseenRows(NamedTuple):
    """A model, labelled rows that it has not learned, and a phrase that says which rows they are."""

    model: CompiledModel
    rows: Holdout
    about: str


def unseen_rows(storage: Storage, config: Config, features: FeatureStore, version: Candidate) -> UnseenRows:
    """Find rows before the holdout that the version has not learned. On learned rows every id matters."""
    manifest, model = version.manifest, load(version.read(MODEL_FILE))
    seen, validation_rows = manifest.seen_through, manifest.lineage.validation_rows
    end = choose_boundaries(storage, config).holdout_from - MICROSECOND
    span, about = _newest(storage, seen + MICROSECOND, end, MOST_ROWS), "rows that came after it was trained"
    if validation_rows and (span is None or span.rows < min(validation_rows, MOST_ROWS / 2)):
        span = _newest(storage, manifest.lineage.first_time, seen, min(validation_rows, MOST_ROWS))
        about = "validation rows"
        if manifest.has_earlier:
            model = load(version.read(EARLIER_FILE))
            about += ", with the model as it was before it learned them"
    if span is not None:
        stored = partitions.stored(storage.ledger, partitions.LOG, since=span.first, until=span.last)
        joined = features.join(rows_between(storage, config, stored, model.schema, *span[:2]), model.schema)
        if (rows := Holdout(joined, model.schema)).scarcest:
            return UnseenRows(model, rows, about)
    raise InputError(
        f"Apart from the gate's holdout, no stored rows with clicks are left that {version.name} has not "
        "learned. Ingest later rows."
    )


def dispensable(shuffling: Shuffling, importance: Mapping[str, Difference], margin: float) -> list[str]:
    """Fields of next to no importance, as long as all of them together surely cost less than the margin."""
    found: list[str] = []
    for name in list(importance)[:0:-1]:
        is_slight = importance[name].low <= 0 or importance[name].value < margin / 10
        if is_slight and shuffling.loss([*found, name]).high < margin:
            found.append(name)
    return found


class _Span(NamedTuple):
    first: datetime
    last: datetime
    rows: int


def _newest(storage: Storage, since: datetime, until: datetime, most: int) -> _Span | None:
    """The span of the newest rows between two times: `most` of them, or those of the last timestamp."""
    stored = sorted(
        partitions.stored(storage.ledger, partitions.LOG, since=since, until=until), key=lambda p: p.last_time
    )
    while stored[1:] and sum(p.rows for p in stored[1:] if p.last_time <= until) >= most:
        del stored[0]
    stamps = rows_by_time(storage, stored).filter(pl.col(TIME).is_between(since, until)) if stored else None
    if stamps is None or stamps.is_empty():
        return None
    stamps = stamps.filter(
        (pl.col("rows").cum_sum(reverse=True) <= most) | (pl.col(TIME) == pl.col(TIME).max())
    )
    return _Span(stamps[TIME][0], stamps[TIME][-1], int(stamps["rows"].sum()))

"""Feast's point-in-time join: each row gets the features that were available before it."""

import tempfile
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from clickgate.config.schema import TIME
from clickgate.config.values import MICROSECOND
from clickgate.errors import ClickgateError
from clickgate.feature_repo.access import own_duckdb
from clickgate.features import live_clicks
from clickgate.features.as_served import was_served
from clickgate.features.counts import latest_stamp
from clickgate.features.published import PublishedFeatures
from clickgate.features.stages import key_of
from clickgate.features.tables import contents, pieces
from clickgate.features.tables.pieces import Span
from clickgate.features.views import STAMP, View
from clickgate.ingestion.stored.as_served import VIEWS
from clickgate.ingestion.values.cells import TIME_TYPE, TYPES
from clickgate.storage.files import Files

if TYPE_CHECKING:
    from feast import FeatureStore

_NUMBER = "lookup_number"


def join(
    files: Files, state: PublishedFeatures, now: datetime, frame: pl.DataFrame, views: Sequence[View]
) -> pl.DataFrame:
    """Add the fields of `views` to `frame`, from the tables in `state`. A row without a time has `now`."""
    filled = [view for view in views if state.tables[view.name].has_rows and frame.height]
    if VIEWS in frame.columns:
        filled = [view for view in filled if not frame.select(was_served(view).all()).item()]
    found: dict[str, pl.Series] = {}
    if filled:
        with tempfile.TemporaryDirectory(prefix="clickgate-feast-") as folder, own_duckdb():
            asked = {view: _keys_and_times(files, state, now, frame, view) for view in filled}
            store = _temporary_store(files, asked, state, Path(folder))
            for view in filled:
                found |= _look_up(store, view, asked[view]).to_dict()

    def filled_in(name: str, dtype: pl.DataType) -> pl.Series:
        stored = found[name] if name in found else pl.Series(name, dtype=dtype).clear(frame.height)
        return frame[name].zip_with(frame[name].is_not_null(), stored) if name in frame.columns else stored

    return frame.with_columns(filled_in(name, TYPES[kind]) for view in views for name, kind in view.fields)


def _temporary_store(
    files: Files, asked: dict[View, pl.DataFrame], state: PublishedFeatures, folder: Path
) -> "FeatureStore":
    """Make a Feast store for this join alone, over copies of the feature rows that it can reach.

    Publishing meanwhile cannot change what the join reads, and no other machine's paths get in.
    """
    from feast import FeatureStore, RepoConfig

    from clickgate.feature_repo.definitions import objects_over

    sources = {view: folder / f"{view.name}.parquet" for view in asked}
    for view, path in sources.items():
        _reachable_rows(files, state, view, asked[view]).write_parquet(path, compression="uncompressed")
    settings = RepoConfig(
        project="join",
        provider="local",
        repo_path=folder,
        registry=str(folder / "registry.pb"),
        offline_store={"type": "duckdb"},
        online_store={"type": "sqlite", "path": str(folder / "unused.db")},
        entity_key_serialization_version=3,
    )
    store = FeatureStore(config=settings)
    store.apply(list(objects_over(sources)))
    return store


def _reachable_rows(files: Files, state: PublishedFeatures, view: View, asked: pl.DataFrame) -> pl.DataFrame:
    """The view's rows that are in force between the first and the last time asked for their key.

    Feast pairs each row asked with the whole of its key's history, which grows with the log.
    """
    key, stamp = view.join_key, pl.col(STAMP)
    spans = asked.drop_nulls().group_by(key).agg(_FIRST=stamp.min(), _LAST=stamp.max())
    reach = Span()
    if spans.height:
        first, last = spans.select(pl.col("_FIRST").min(), pl.col("_LAST").max()).row(0)
        reach = Span(first - view.ttl, last) if view.ttl else Span(last=last)
    table = _rows(files, state, view, reach).join(spans.lazy(), on=key)
    rows = table.filter(stamp <= pl.col("_LAST")).collect(engine="streaming")
    standing = pl.when(stamp <= pl.col("_FIRST")).then(stamp).max().over(key)
    return rows.filter(standing.is_null() | (stamp >= standing)).drop("_FIRST", "_LAST")


def _rows(files: Files, state: PublishedFeatures, view: View, span: Span) -> pl.LazyFrame:
    every = contents.load(files, state.tables[view.name]).rows
    return pieces.scan(files, pieces.overlapping(every, span) or every[:1]).filter(span.holds_row)


def _keys_and_times(
    files: Files, state: PublishedFeatures, now: datetime, frame: pl.DataFrame, view: View
) -> pl.DataFrame:
    """Each row's key, and its time rounded down to the last moment at which the view could have changed.

    The features are the same, and many rows then share one look-up, which is what Feast's cost follows.
    """
    present = pl.lit(state.present(view, now), TIME_TYPE)
    time = pl.col(TIME).fill_null(present) if TIME in frame.columns else present
    key = pl.when(~was_served(view)).then(key_of(view)) if VIEWS in frame.columns else key_of(view)
    asked = frame.select(key.alias(view.join_key), time.alias(STAMP))
    if live_clicks.are_read_by(view):
        return asked.with_columns(pl.col(STAMP).dt.truncate("1s") + MICROSECOND)
    if view.rolling:
        # Feast's TTL includes its last instant and ours does not, hence the microsecond.
        return asked.with_columns(latest_stamp(view, pl.col(STAMP)) + MICROSECOND)
    stamps = _rows(files, state, view, Span()).select(STAMP).unique().collect(engine="streaming")
    changes = stamps[STAMP].sort()
    passed = changes.search_sorted(asked[STAMP], side="right")
    return asked.with_columns(pl.concat([changes.clear(1), changes]).gather(passed))


def _look_up(store: "FeatureStore", view: View, asked: pl.DataFrame) -> pl.DataFrame:
    """Ask Feast for the view's fields, and return them in the order of the rows of `asked`."""
    distinct = asked.drop_nulls().unique().with_row_index(_NUMBER)
    if distinct.is_empty():
        return pl.DataFrame()
    job = store.get_historical_features(
        distinct.to_pandas(), features=[f"{view.name}:{name}" for name in view.stored_names]
    )
    # Feast reorders rows, so each look-up carries its number.
    answers = pl.DataFrame(job.to_arrow()).sort(_NUMBER)
    if not answers[_NUMBER].equals(distinct[_NUMBER]):
        raise ClickgateError(f"Feast answered {answers.height} of {distinct.height} rows for {view.name}.")
    numbers = asked.join(distinct, on=asked.columns, how="left", maintain_order="left")[_NUMBER]
    return answers.select(
        pl.col(stored).cast(TYPES[field.kind]).gather(numbers).alias(field.name)
        for field, stored in zip(view.fields, view.stored_names, strict=True)
    )

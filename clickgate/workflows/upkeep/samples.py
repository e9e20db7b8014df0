"""Keeps the rows that versions carry from outliving the log that they were drawn from.

A version has a reference sample, which monitoring compares traffic with, and each verdict has a probe,
on which its Bento and its exports are tried. Rows that leave the log leave both. Where that would leave too
few, they all stay but become anonymous: only the categories that many of them share are kept.
"""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

import polars as pl

from clickgate.config.schema import ID, SCORE, TIME, Schema
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError
from clickgate.features.tables.pieces import END, Span, merged
from clickgate.health.measuring.reference import Reference
from clickgate.ingestion.erasure.erasures import Erased
from clickgate.ingestion.values.cells import TIME_TYPE, TYPES
from clickgate.registry import verdicts, versions
from clickgate.registry.versions import Version
from clickgate.storage import partitions, records
from clickgate.storage.files import as_parquet
from clickgate.storage.manifest import ANONYMOUS, IN_VALIDATION, REFERENCE_FILE, Anonymous
from clickgate.storage.partitions import Partition
from clickgate.workflows.workspace import Workspace

_RECORD = "samples"
_ENOUGH_ROWS, _ENOUGH_SHARE = 10_000, 0.9
"""A sample may shrink as long as it keeps this many rows or this share of them, and half its holdout."""
_ENOUGH_AFTER_ERASING, _ENOUGH_PROBE_ROWS = 200, 16
_COMMON_SHARE, _COMMON_ROWS = 0.01, 10

IsGone = Callable[[pl.DataFrame], pl.Series]


class _Position(Frozen):
    last_removal: int = 0
    cleared_through: datetime | None = END
    """Since the last look, retention may have cleared rows up to this time."""


def expect_clearing(workspace: Workspace, going: Sequence[Partition]) -> None:
    """Note the times of partitions that retention is about to clear. The ledger keeps no trace of them."""
    if times := [partition.last_time for partition in going]:
        position = _position(workspace)
        through = max(*times, position.cleared_through or times[0])
        _keep(workspace, position.model_copy(update={"cleared_through": through}))


def follow_the_log(workspace: Workspace, *, advance: bool = False) -> None:
    """Take out the rows that have left the log. The caller holds the `versions` lock.

    Only one who also holds the `train` lock may `advance` past the changes, since a training that is under
    way has rows that no version shows yet.
    """
    position = _position(workspace)
    removed = partitions.removed(workspace.ledger, partitions.LOG, position.last_removal)
    spans = [Span(partition.first_time, partition.last_time) for partition in removed]
    spans += [Span(last=position.cleared_through)] if position.cleared_through else []
    if not spans:
        return

    def is_gone(rows: pl.DataFrame) -> pl.Series:
        return rows[ID].is_in(_unstored(workspace, _within(rows, spans)).implode()).fill_null(False)

    take_out(workspace, is_gone, Erased(()))
    if advance:
        last = removed[-1].number if removed else position.last_removal
        _keep(workspace, _Position(last_removal=last, cleared_through=None))


def take_out(workspace: Workspace, is_gone: IsGone, erased: Erased) -> None:
    """Take rows and erased values out of every sample. The caller holds the `versions` lock."""
    kept = {version.name: version for version in versions.kept(workspace.ledger)}
    for version in kept.values():
        _update_reference(workspace, version, is_gone, erased)
    present = set(workspace.files.find(verdicts.FOLDER))
    for judged in verdicts.recent(workspace.ledger):
        if judged.probe in present and judged.version in kept:
            _update_probe(workspace, kept[judged.version], judged.probe, is_gone, erased)
        elif judged.probe in present:  # A cleared version is never tried again.
            workspace.files.remove(judged.probe)


def _update_reference(workspace: Workspace, version: Version, is_gone: IsGone, erased: Erased) -> None:
    try:
        content = versions.read_file(workspace.files, version, REFERENCE_FILE)
    except ClickgateError:  # It is lost or damaged, which `doctor` and monitoring report.
        return
    rows, notes = pl.read_parquet(content), pl.read_parquet_metadata(io.BytesIO(content))
    note, after = notes.get(ANONYMOUS), rows.filter(~is_gone(rows))
    if not _is_enough(after, rows, _ENOUGH_AFTER_ERASING if erased else _ENOUGH_ROWS):
        note = note or _figures(workspace, version).model_dump_json()
        after = _anonymous(rows, version.manifest.log_schema, erased)
    if not (after := erased.without(after)).equals(rows):
        content = as_parquet(after, {ANONYMOUS: note} if note else None)
        versions.replace_file(workspace.storage, version, REFERENCE_FILE, content)


def _update_probe(workspace: Workspace, version: Version, path: str, is_gone: IsGone, erased: Erased) -> None:
    rows = pl.read_parquet(workspace.files.read(path))
    if ID not in rows.columns or rows.is_empty():
        return
    after = rows.filter(~is_gone(rows))
    if after.height < min(_ENOUGH_PROBE_ROWS, rows.height):
        after = _anonymous(rows, version.manifest.log_schema, erased)
    if (after := erased.without(after)).equals(rows):
        return
    # Rows whose cells have changed get new scores, but only from a model that still gives the gate's.
    with suppress(ClickgateError):
        model = versions.load_model(workspace.files, version)
        if (rows[SCORE] - pl.Series(model.score(rows))).abs().le(verdicts.TOLERANCE).all():
            after = after.with_columns(pl.Series(SCORE, model.score(after)))
    workspace.files.write_frame(path, after)


def _is_enough(kept: pl.DataFrame, rows: pl.DataFrame, enough: int) -> bool:
    unseen = [frame[IN_VALIDATION].sum() if IN_VALIDATION in frame.columns else 0 for frame in (kept, rows)]
    return kept.height >= min(enough, _ENOUGH_SHARE * rows.height) and 2 * unseen[0] >= unseen[1]


def _figures(workspace: Workspace, version: Version) -> Anonymous:
    try:
        reference = Reference.load(workspace.storage, workspace.config, version.name)
    except ClickgateError:  # Its model cannot be read, so it will never be monitored.
        return Anonymous(unknown_shares={}, reliance={})
    shares = {name: count / reference.unseen.height for name, count in reference.unknown_counts.items()}
    return Anonymous(unknown_shares=shares, reliance=reference.reliance)


def _anonymous(rows: pl.DataFrame, schema: Schema, erased: Erased) -> pl.DataFrame:
    """Replace each user, and each category that few rows share, by a value that is unique to its row."""
    stand_in, item = pl.format("~{}", pl.int_range(pl.len())), pl.element()
    fewest = max(_COMMON_SHARE * rows.height, _COMMON_ROWS)
    for column in rows.drop(ID).iter_columns():
        is_sparse, cell = column.dtype == TYPES["sparse"], pl.first()
        if column.dtype not in (TYPES["categorical"], TYPES["multi"], TYPES["sparse"]):
            continue
        values = column if column.dtype == pl.String else column.explode()
        counts = (values.struct.field("name") if is_sparse else values).alias("value").value_counts()
        shared = counts.filter(pl.col("count") >= fewest)["value"].drop_nulls()
        common = [] if column.name == schema.columns.user else list({*shared} - {*erased.among(shared)})
        if column.dtype == pl.String:
            hidden = pl.when(cell.is_in(common) | cell.is_null()).then(cell).otherwise(stand_in)
        elif is_sparse:
            hidden = cell.list.filter(item.struct.field("name").is_in(common))
        else:
            kept = cell.list.filter(item.is_in(common))
            hidden = pl.when(kept.list.len() == 0).then(pl.concat_list(stand_in)).otherwise(kept)
        rows = rows.with_columns(column.to_frame().select(hidden).to_series().alias(column.name))
    return rows.with_columns(pl.lit(None, pl.String).alias(ID))


def _within(rows: pl.DataFrame, spans: Sequence[Span]) -> pl.DataFrame:
    """Return the ids and times of the rows that lie in any of the spans."""
    apart = pl.DataFrame(merged(spans, timedelta(0)), dict.fromkeys(Span._fields, TIME_TYPE), orient="row")
    found = rows.select(ID, TIME).drop_nulls().sort(TIME).join_asof(apart, left_on=TIME, right_on="first")
    return found.filter(pl.col(TIME) <= pl.col("last"))


def _unstored(workspace: Workspace, rows: pl.DataFrame) -> pl.Series:
    """Return the ids of those of `rows` that the log does not hold."""
    since, until = rows.select(since=pl.min(TIME), until=pl.max(TIME)).row(0)
    for partition in (
        partitions.stored(workspace.ledger, partitions.LOG, since=since, until=until) if since else ()
    ):
        if rows[TIME].is_between(partition.first_time, partition.last_time).any():
            with suppress(partitions.LostFileError):
                stored = partitions.scan(workspace.storage, partition).select(ID)
                rows = rows.lazy().join(stored, on=ID, how="anti").collect()
    return rows[ID]


def _position(workspace: Workspace) -> _Position:
    return workspace.ledger.record(_RECORD, _Position) or _Position()


def _keep(workspace: Workspace, position: _Position) -> None:
    with workspace.ledger.transaction(routine=True) as connection:
        records.put(connection, _RECORD, position)

"""Pairs the delivered lines of a report with the stored lines of the same day and dimensions."""

from collections.abc import Collection

import polars as pl

from clickgate.config.schema import ID, LABEL, TIME, WEIGHT
from clickgate.ingestion.aggregated import dimensions
from clickgate.ingestion.duplicates import chance
from clickgate.ingestion.duplicates.lines import (
    HOLDER,
    KEY,
    NO_PAIRS,
    SAME,
    Lines,
    as_pairs,
    combined,
    reserved,
)
from clickgate.ingestion.values.cells import column
from clickgate.storage import partitions

_DATE = r"\d{4}-\d\d|\d+[/.]\d+[/.]\d\d|\w{3} \d+, \d{4}|^20\d{6}$"
_CONTENT, _COUNTS = "content", "counts"
_FEW_REPEATS = 0.25
_TELLING_LINES = 3


def of_report(new: Lines) -> list[str] | None:
    """The columns that say what a line is about. None if none of them is a date.

    Two undated exports of the same ads may well be of two weeks, so neither replaces the other.
    """
    names = _dimensions(new)
    if new.config.columns.time:
        return [TIME, *names]
    rows = partitions.scan(new.storage, new.partitions[0]).collect()
    texts = [name for name in new.names if rows.schema[name] == pl.String]
    dates = [
        name for name in texts if rows.select(column(name).str.contains(_DATE).all(ignore_nulls=False)).item()
    ]
    dates = [name for name in dates if name in names] or dates[:1]
    return list(dict.fromkeys([*dates, *names])) if dates else None


def _dimensions(lines: Lines) -> list[str]:
    rows = partitions.scan(lines.storage, lines.partitions[0]).collect()
    return [name for name in dimensions.of_report(rows, lines.config.log_schema) if name in lines.names]


def pairs(new: Lines, old: Lines, about: list[str], *, certain: Collection[str]) -> pl.DataFrame:
    """Pair the lines, so that those of one day and dimensions together replace the stored ones."""
    shared = [name for name in new.names if name in old.names]
    names = [*reserved(new.config.columns, partitions.LOG), *shared]
    key = [place for place, name in enumerate(names) if name in about]
    sums = (
        combined(range(len(names))).alias(_CONTENT),
        combined([names.index(LABEL), names.index(WEIGHT)]).alias(_COUNTS),
    )
    ours, theirs = (pl.concat(lines.cells(names)).with_columns(*sums) for lines in (new, old))
    if TIME in names:
        theirs = theirs.filter(pl.col(TIME).is_in(ours[TIME].implode()))
    # One export may be divided by device, say, and the other not. Then only the other's lines are unique.
    is_regrouped = {*about, TIME} != {*_dimensions(old), *(name for name in about if name in old.names), TIME}
    found = [_replaced(ours, theirs, key, certain, is_timed=TIME in names, is_regrouped=is_regrouped)]
    # A campaign may have been renamed since, or a column may tell its state on the day of the export.
    for place in (place for place in key if names[place] != about[0]):
        done = pl.concat(found)
        ours = ours.join(done, on=ID, how="anti")
        theirs = theirs.join(done, left_on=ID, right_on="old", how="anti")
        found.append(_renamed(ours, theirs, key, place))
    return pl.concat(found)


def _replaced(
    ours: pl.DataFrame,
    theirs: pl.DataFrame,
    key: list[int],
    certain: Collection[str],
    *,
    is_timed: bool,
    is_regrouped: bool,
) -> pl.DataFrame:
    ours, theirs = ours.with_columns(combined(key)), theirs.with_columns(combined(key))

    def repeats(stored: pl.DataFrame) -> bool:
        """Whether the file repeats these lines. Equal dimensions say little where many lines share them."""
        new, old = chance.in_common_times(ours, stored) if is_timed else (ours, stored)
        is_mostly_shared = 2 * new[KEY].is_in(old[KEY].implode()).sum() > min(new.height, old.height)
        shares = [chance.repeated_share(lines) for lines in (ours, stored)]
        if is_mostly_shared and (min if is_regrouped else max)(shares) < _FEW_REPEATS:
            return True
        return chance.are_copies(ours, stored, by_time=is_timed, is_likely=True)

    chosen = [lines for (holder,), lines in theirs.group_by(HOLDER) if holder in certain or repeats(lines)]
    if not chosen and theirs[HOLDER].n_unique() > 1 and repeats(theirs):
        chosen = [theirs]
    return _by_key(ours, pl.concat(chosen)) if chosen else NO_PAIRS


def _renamed(ours: pl.DataFrame, theirs: pl.DataFrame, key: list[int], place: int) -> pl.DataFrame:
    """The lines in which one dimension has another value, if their counts show that they are the same."""
    others = combined([other for other in key if other != place])
    value, former = str(place), f"{place}_right"
    new, old = (lines.with_columns(others).unique([KEY, _COUNTS], keep="none") for lines in (ours, theirs))
    both = new.join(old, on=[KEY, _COUNTS])
    changes = (
        both.group_by(value, former)
        .agg(equal=pl.len(), telling=pl.col(_COUNTS).n_unique())
        .join(ours.group_by(value).len("ours"), on=value)
        .join(theirs.group_by(value).len("theirs").rename({value: former}), on=former)
        .filter(
            pl.col("telling") >= _TELLING_LINES, 2 * pl.col("equal") > pl.min_horizontal("ours", "theirs")
        )
    )
    if changes.is_empty() or any(changes[name].is_duplicated().any() for name in (value, former)):
        return NO_PAIRS
    renamed = theirs.filter(pl.col(value).is_in(changes[former].implode()))
    renamed = renamed.with_columns(pl.col(value).replace_strict(changes[former], changes[value]))
    return _by_key(ours.with_columns(combined(key)), renamed.with_columns(combined(key)))


def _by_key(ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
    """Pairs every line with the first line of its key on the other side."""
    whole = pl.col(_CONTENT).sum().over(KEY)  # The sum wraps around.
    ours, theirs = (lines.select(ID, TIME, HOLDER, KEY, whole) for lines in (ours, theirs))
    same = pl.col(_CONTENT) == pl.col(f"{_CONTENT}_right")
    firsts = [lines.unique(KEY, keep="first") for lines in (ours, theirs)]
    found = pl.concat([as_pairs(ours, firsts[1], [KEY], same), as_pairs(firsts[0], theirs, [KEY], same)])
    return found.unique(maintain_order=True).cast({SAME: pl.Boolean})

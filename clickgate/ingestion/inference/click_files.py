"""Finds the id that joins files of clicks to the impressions, and the clicks' time, for `init --clicks`."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import polars as pl

from clickgate.config.clicks import Clicks
from clickgate.config.source import Source
from clickgate.config.values import format_duration
from clickgate.errors import InputError
from clickgate.ingestion.files import deliveries
from clickgate.ingestion.inference import sample
from clickgate.ingestion.inference.sample import Sample, as_categories
from clickgate.ingestion.rows import binary_labels, without_log_layout
from clickgate.ingestion.values import names, times
from clickgate.ingestion.values.chunks import LINE, folded, own_columns

_MOST = 0.9
_OFTEN = 0.05
_WAITS = [timedelta(hours=hours) for hours in (1, 2, 6, 12, 24, 72, 168, 720)]


@dataclass(frozen=True)
class Link:
    """The column of each stream that holds the impression's id."""

    impressions: str
    clicks: str


def take(address: str, source: Source) -> Sample:
    """Sample the clicks as ingest will read them, without the settings for a log's layout."""
    try:
        return sample.take(deliveries.find([address]), without_log_layout(source), has_header=True)
    except InputError as error:
        raise InputError(f"of the clicks in {address}: {str(error).rstrip('.')}") from None


def find_link(impressions: pl.DataFrame, clicks: pl.DataFrame) -> Link:
    distinct = impressions.filter(impressions.hash_rows().is_first_distinct())
    ids = {name: found for name, found in _possible_ids(distinct).items() if _is_distinct(found, _MOST)}
    shared = {folded(name) for name in impressions.columns} - {folded(name) for name in ids}
    links = {
        Link(own, theirs): matches
        for theirs, named in _possible_ids(clicks).items()
        if folded(theirs) not in shared and _is_distinct(named, 1 - _MOST)
        for own, known in ids.items()
        if (matches := int(named.is_in(known.implode()).sum()))
    }
    if not links:
        raise InputError(
            f"no column of the clicks ({', '.join(clicks.columns[:20])}) holds the ids of these impressions "
            f"({', '.join(ids) or 'no column is unique to a row'}). Give files of the same hours"
        )

    def likelihood(link: Link) -> tuple[bool, bool, bool, bool, int]:
        # A bare `id` may be the click's own number, and small numbers match by chance.
        is_usual = [bool(names.among([name], names.ROW_IDS)) for name in (link.impressions, link.clicks)]
        is_bare = names.spelled(link.clicks) == "id"
        is_same = folded(link.impressions) == folded(link.clicks)
        is_text = not ids[link.impressions].str.contains(r"^[\d.]+$").all()
        return is_text, is_usual[1] and not is_bare, is_same, is_usual[0], links[link]

    return max(links, key=likelihood)


def labelled(impressions: Sample, clicks: pl.DataFrame, link: Link, label: str) -> Sample:
    """The sample with a rough `label` from the clicks, which is good enough to judge other columns by."""
    rows = impressions.rows
    own = [name for name in rows.columns if folded(name) == folded(label)]
    if any((binary_labels(rows[name], impressions.source.labels) == 1).any() for name in own):
        raise InputError(f"its column {own[0]} has clicks already, so leave out --clicks")
    for name in names.among(clicks.columns, "clicked click")[:1]:
        clicks = clicks.filter(binary_labels(clicks[name], impressions.source.labels) == 1)
    clicked = as_categories(rows[link.impressions]).is_in(as_categories(clicks[link.clicks]).implode())
    return replace(impressions, rows=rows.drop(own).with_columns(clicked.cast(pl.Int8).alias(label)))


def settings(
    impressions: Sample, clicks: Sample, link: Link, proposed: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The `clicks` section to go with the `proposed` settings, and any warning about it."""
    if "time" not in proposed["columns"]:
        raise InputError("joining clicks needs the time of each impression; name its column with --time")
    source, wait = Source.model_validate(proposed.get("source", {})), Clicks().wait
    clicked_at = _click_times(clicks, link, source)
    shown_at = _times(impressions, proposed["columns"]["time"], source)
    shown = pl.DataFrame({"id": as_categories(impressions.rows[link.impressions]), "shown": shown_at})
    clicked = pl.DataFrame({"id": as_categories(clicks.rows[link.clicks]), "clicked": clicked_at})
    delays = (
        shown.join(clicked, on="id").group_by("id").agg(delay=(pl.col("clicked") - pl.col("shown")).min())
    )
    late, early = ((far > wait).sum() / delays.height for far in (delays["delay"], -delays["delay"]))
    usual, warnings = format_duration(wait), []
    if late >= _OFTEN:
        wait = next(
            (one for one in _WAITS if (delays["delay"] > one).sum() <= delays.height / 100), _WAITS[-1]
        )
        warnings.append(
            f"{late:.0%} of the clicks come more than {usual} after their impression, so clicks.wait is "
            f"{format_duration(wait)}. Check that the time zones agree"
        )
    if early >= _OFTEN:
        warnings.append(
            f"{early:.0%} of the clicks come more than {usual} before their impression. Check that "
            f"{link.clicks} is the impression's id (clicks.id), and that the time zones agree"
        )
    section = {"separate": True, "id": link.clicks, "time": clicked_at.name, "wait": format_duration(wait)}
    return section, warnings


def _possible_ids(rows: pl.DataFrame) -> dict[str, pl.Series]:
    return {
        column.name: as_categories(column)
        for column in rows.iter_columns()
        if not (column.dtype.is_nested() or column.dtype.is_temporal())
        and (names.suggests_id(column.name) or not names.has(column.name, names.TIME))
    }


def _is_distinct(values: pl.Series, share: float) -> bool:
    return values.drop_nulls().n_unique() >= share * len(values)


def _click_times(clicks: Sample, link: Link, source: Source) -> pl.Series:
    """The clicks' times. The file may repeat the impression's time, so names with "click" come first."""
    others = [
        name for name in own_columns(clicks.rows) if name != link.clicks and not names.suggests_id(name)
    ]
    others.sort(key=lambda name: ("click" not in name.lower(), not names.has(name, names.TIME)))
    for name in others:
        if (found := _times(clicks, name, source)).count() >= _MOST * len(found):
            return found
    spelling = (
        f"as {source.time_format!r}, like the impressions'" if source.time_format else "ISO 8601 or epoch"
    )
    columns = ", ".join(own_columns(clicks.rows)[:20])
    raise InputError(f"a click needs its time ({spelling}), and none of {columns} holds it")


def _times(found: Sample, name: str, source: Source) -> pl.Series:
    column = found.rows[name]
    if column.dtype.is_nested():
        return pl.repeat(None, len(column), eager=True)
    return times.parse(column, times.settled(column, found.rows[LINE], source))

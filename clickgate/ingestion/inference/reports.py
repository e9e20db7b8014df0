"""Finds which columns of a report count clicks and impressions, and which others are outcomes too."""

import math

import polars as pl

from clickgate.errors import InputError
from clickgate.ingestion.aggregated import aggregates, dimensions
from clickgate.ingestion.inference.sample import MOST, Sample, as_categories
from clickgate.ingestion.values import cells, names, numbers
from clickgate.ingestion.values.chunks import LINE
from clickgate.ingestion.values.names import among, has

_LISTED_LINES = 30
_RELATED, _UNRELATED = 0.3, 0.1
"""Limits on the rank correlation with a line's impressions. A sum over those grows with them."""
_LINES_A_VALUE = 3
_SUMMED = "in a report, a figure is an outcome of the line's impressions unless it was known before them"
_AT_EXPORT = "a report gives it as it was at the export, after the impressions"


def count_columns(
    rows: pl.DataFrame, found: Sample, label: str | None, total: str | None, binary: list[str]
) -> tuple[str, str] | None:
    """The columns of clicks and of impressions, or None if each row is one impression.

    `label` and `total` are those that the user has named, and `binary` the columns that hold only 0 and 1.
    """
    clicks_named = [[label]] if label else names.likeliest_counts(rows.columns, names.CLICKS)
    totals_named = [[total]] if total else names.likeliest_counts(rows.columns, names.IMPRESSIONS)
    for some_clicks in clicks_named:
        for some_totals in totals_named:
            pairs = [(clicks, shown) for clicks in some_clicks for shown in some_totals if clicks != shown]
            flags = [] if total else [name for name in binary if names.suggests_label(name)]
            # Beside a row's own click, counts of clicks and of impressions are history.
            pairs = [pair for pair in pairs if set(among(flags, names.LABELS)) <= {pair[0]}]
            if pairs := [pair for pair in pairs if _fit(found, *pair, is_given=bool(total))]:
                return _the_only(pairs, flags, is_given=bool(label and total))
    if label and not total:
        _ask_if_bounded(rows, found, label)
    return None


def _fit(found: Sample, label: str, total: str, *, is_given: bool) -> bool:
    clicks, shown = (aggregates.counts(found.rows[name], found.decimal) for name in (label, total))
    # Where the names leave no doubt, the lines that do not fit are faults, to be named as such.
    is_plain = is_given or bool(among([label], names.CLICKS[0]) and among([total], names.IMPRESSIONS[0]))
    fitting = (clicks <= shown).sum() / len(clicks)
    if fitting < (0.5 if is_plain else MOST) or not (is_given or ((shown > 1).any() and clicks.sum())):
        return False
    # A row's own `click` may stand beside an item's `views`, and hold a stray 2.
    has_several = (clicks > 1).sum() > (len(clicks) / 100 if among([total], names.IMPRESSIONS[-1]) else 0)
    if is_given or has_several or (_counts_clicks(label) and not among([label], names.LABELS)):
        return True
    if fitting >= MOST and _counts_clicks(label):
        found.warnings.append(f"if {label} counts the clicks out of {total}, give --impressions {total}")
    return False


def _counts_clicks(name: str) -> bool:
    return any(names.likeliest_counts([name], names.CLICKS))


def _the_only(pairs: list[tuple[str, str]], flags: list[str], *, is_given: bool) -> tuple[str, str]:
    clicks, shown = pairs[0]
    if not (is_given or _counts_clicks(clicks)):
        raise _is_it_a_count(clicks, shown)
    ways = [f"--label {name!r} --impressions {total!r} for {name} out of {total}" for name, total in pairs]
    if others := [name for name in flags if name != clicks]:
        ways.append(f"--label with one of {', '.join(others[:10])} if a row is one impression")
    if len(ways) > 1:
        raise InputError(f"its label is not evident. Give {', or '.join(ways[:10])}")
    return clicks, shown


def _ask_if_bounded(rows: pl.DataFrame, found: Sample, label: str) -> None:
    """Ask whether the label counts clicks, if it grows with a column of unknown name that bounds it."""
    clicks = aggregates.counts(found.rows[label], found.decimal)
    if clicks.count() < MOST * len(clicks) or (clicks > 1).sum() <= len(clicks) / 100:
        return
    bounds = {
        column.name: shown
        for column in rows
        if column.name != label and not dimensions.is_dimension(column)
        if (clicks <= (shown := aggregates.counts(column, found.decimal))).sum() >= 0.99 * len(clicks)
        if _correlation(clicks, shown) > _RELATED
    }
    if bounds:
        raise _is_it_a_count(label, max(bounds, key=lambda name: bounds[name].sum()))


def _is_it_a_count(label: str, total: str) -> InputError:
    return InputError(
        f"{label} stays within {total}, as clicks do within impressions. Give --impressions {total!r} to "
        f"learn {label} out of {total}, or --task regression to learn it as a quantity"
    )


def require_possible_counts(found: Sample, label: str, total: str) -> None:
    """Refuse a report that ingest would refuse for having more clicks than impressions, naming the lines."""
    clicks, shown = (aggregates.counts(found.rows[name], found.decimal) for name in (label, total))
    lines = found.rows[LINE].filter(clicks > shown)
    listed = ", ".join(map(str, lines[:_LISTED_LINES])) + ", ..." * (len(lines) > _LISTED_LINES)
    fault = (
        f"{len(lines):,} of {len(clicks):,} lines have more clicks than impressions ({label} over {total})"
    )
    if (share := len(lines) / len(clicks)) > found.source.max_bad_share:
        raise InputError(
            f"{fault}: lines {listed}. Mend them or, to store the other lines without them, set "
            f"source.max_bad_share to {math.ceil(100 * share + 0.5) / 100}"
        )
    found.warnings += [f"{fault}, and will be quarantined: lines {listed}"] * bool(len(lines))


def outcomes(rows: pl.DataFrame, found: Sample, label: str, total: str | None) -> dict[str, str]:
    """The columns of `rows` that a report cannot have known before a line's impressions, each with why.

    Sums and their ratios go by too many names to list, so it is the other figures that need evidence.
    """
    if total is None:
        return {}
    counts = [aggregates.counts(found.rows[name], found.decimal) for name in (label, total)]
    keys = [column for column in rows if dimensions.is_dimension(column)]
    figures = [column for column in rows if not dimensions.is_dimension(column) and column.n_unique() > 1]
    summed = [
        column.name
        for column in figures
        if not names.suggests_setting(column.name)
        and (has(column.name, names.SUMMED) or not any(_is_fixed_by(key, column) for key in keys))
        and not _is_code(column, counts, found.decimal)
    ]
    later = [name for name in rows.columns if has(name, names.AT_EXPORT)]
    return dict.fromkeys(summed, _SUMMED) | dict.fromkeys(later, _AT_EXPORT)


def _is_fixed_by(key: pl.Series, column: pl.Series) -> bool:
    """Whether it is the same on all the lines of an ad or a keyword, as a length or a price is."""
    pairs = pl.DataFrame({"key": as_categories(key), "value": as_categories(column)})
    # Most lines may have no install, and so agree by chance. Only the other values are evidence.
    telling = pairs.filter(pl.col("value").ne_missing(pl.col("value").mode().sort().first()))
    has_repeats = telling.height >= _LINES_A_VALUE * telling["key"].n_unique() > 0
    return has_repeats and pairs.n_unique() == pairs["key"].n_unique()


def _is_code(column: pl.Series, counts: list[pl.Series], decimal: str) -> bool:
    """Whether it holds whole numbers that recur, are seldom zero, and do not grow with a line's counts."""
    values, wrong = numbers.parse(cells.single(column), decimal)
    is_whole = not (wrong.any() or (values % 1 > 0).any())
    recurs = len(values) >= 5 * _LINES_A_VALUE * values.n_unique()
    is_rare_event = (values.fill_null(0) == 0).sum() > 2 / 3 * len(values)
    chance = max(_UNRELATED, 2 / math.sqrt(len(values)))
    return is_whole and recurs and not is_rare_event and all(_correlation(values, c) < chance for c in counts)


def _correlation(first: pl.Series, second: pl.Series) -> float:
    pairs = pl.DataFrame({"a": first, "b": second}).fill_null(0)
    return float(pairs.select(pl.corr("a", "b", method="spearman").fill_nan(0).fill_null(0)).item())

"""Finds columns that are outcomes of the impression, such as a dwell time, by how they go with the label.

An outcome is in the log but is unknown when a request is scored. It gives itself away by settling the label
as nothing that is known beforehand does. Names play no part. An id may predict strongly and still be sound,
so a column whose non-clicks are spread over many categories must settle almost every row to be suspected.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import gammaincinv

from clickgate.config.schema import Field, Schema
from clickgate.evaluation.evidence import Holdout
from clickgate.objectives.metrics import Floats, auc, mean

Mask = NDArray[np.bool_]
Codes = NDArray[np.int64]

_STRONG_AUC, _NEARLY_PERFECT_AUC = 0.9, 0.98
_FEWEST_OF_A_CLASS, _FOLDS, _BUCKETS = 30, 5, 16
_FEW_CATEGORIES = 8
"""A column is like an id if it takes more categories than this to cover nine tenths of the non-clicks."""
_SURE_ODDS, _SURE_ODDS_RATIO, _SURE_SHARE = 9, 30, 0.01
"""Rows mean a click if its odds are this high, and this many times the others', for this share of clicks."""
_BARREN_ODDS_RATIO, _BARREN_SHARE = 100, 0.2
"""Rows rule a click out if its odds are this many times lower, for this share of the non-clicks."""


def find_outcomes(samples: Sequence[Holdout]) -> dict[str, str]:
    """The columns that look like outcomes in any of the samples, each with what gives it away."""
    schema, found = samples[0].schema, {}
    for sample in samples:
        labels = _Labels(sample)
        for field in schema.row_fields if labels.are_enough else ():
            # Counts and recent clicks are made from earlier rows alone.
            if field.name in found or schema.sources([field.name]) & schema.rolling_names:
                continue
            signs = _signs(sample.rows[field.name], labels, _may_be_strong(field, schema))
            if listed := schema.histories.get(field.name):
                signs = chain(_signs_of_history(sample.rows[field.name], sample.rows[listed], labels), signs)
            if sign := next(signs, None):
                found[field.name] = sign
    # What is computed from an outcome is one too, and only the cause is named.
    return {name: sign for name, sign in found.items() if schema.sources([name]) & found.keys() == {name}}


def most_telling_part(lists: pl.Series, labels: Floats) -> pl.Series:
    """The member of a list, the name of a sparse column or a vector's number that goes most with `labels`.

    It is given as a number for each row, which is missing in the rows that lack it.
    """
    if lists.dtype == pl.List(pl.Float32):
        return lists.list.get(_most_telling_place(lists, labels), null_on_oob=True).cast(pl.Float64)
    rows = pl.DataFrame({"item": lists, "label": labels - labels.mean()}).with_row_index("row")
    item, value = pl.col("item"), pl.col("value")
    if lists.dtype == pl.List(pl.String):
        parts = rows.explode("item").with_columns(name=item, value=1.0)
    else:
        parts = rows.explode("item").unnest("item")
    parts = parts.drop_nulls(["name", "value"]).with_columns(value.cast(pl.Float64))
    spread = (value**2).sum() - value.sum() ** 2 / len(lists)
    ranked = parts.group_by("name").agg(strength=((value * pl.col("label")).sum() ** 2 / (spread + 1e-9)))
    best = parts.join(ranked.top_k(1, by=["strength", "name"]), on="name").unique("row", keep="first")
    return pl.Series(lists.name, dtype=pl.Float64).clear(len(lists)).scatter(best["row"], best["value"])


def _most_telling_place(vectors: pl.Series, labels: Floats) -> int:
    """The place in the vectors that goes most with the labels. Reading one at a time saves memory."""
    strengths = []
    for place in range(int(vectors.list.len().to_frame().max().item() or 1)):
        numbers = vectors.list.get(place, null_on_oob=True).cast(pl.Float64)
        centred = (
            numbers.to_frame().select((pl.first() - pl.first().mean()).fill_null(0)).to_series().to_numpy()
        )
        strengths.append(float((centred @ labels) ** 2 / (centred @ centred + 1e-9)))
    return int(np.argmax(strengths))


class _Labels:
    """A sample's labels as two classes. A quantity is cut at its median."""

    def __init__(self, sample: Holdout) -> None:
        self.are_clicks, self.weights = sample.task.predicts_clicks, sample.weights
        cut = 0.5 if self.are_clicks or not len(sample.labels) else np.median(sample.labels)
        self.clicked: Mask = sample.labels > cut
        self.are_enough = min(self.clicked.sum(), (~self.clicked).sum()) >= _FEWEST_OF_A_CLASS
        # Simulated logs often draw a column with the seed 0, and its values would then follow the folds.
        self._folds = np.random.default_rng(2**61 - 1).integers(_FOLDS, size=len(self.clicked))

    def auc_of(self, codes: Codes) -> float:
        """The AUC of scoring each row by the click rate of its code in the other folds."""
        cells, size = codes * _FOLDS + self._folds, (codes.max() + 1) * _FOLDS
        clicks, shown = (
            np.bincount(codes, counted)[codes] - np.bincount(cells, counted, size)[cells]
            for counted in (self.weights * self.clicked, self.weights)
        )
        prior = self.weights.mean()
        rates = (clicks + prior * mean(self.clicked.astype(np.float64), self.weights)) / (shown + prior)
        return auc(self.clicked, rates, self.weights)

    def share_meaning_a_click(self, codes: Codes) -> float:
        """The share of the clicks that lie in codes which surely mean one."""
        (clicks, others), (click_rows, other_rows) = self._totals(codes, self.weights), self._totals(codes)
        sure = (clicks >= _needed_odds(clicks, others) * others) & (
            click_rows >= _needed_odds(click_rows, other_rows) * _at_most(other_rows)
        )
        return float(clicks[sure].sum() / clicks.sum())

    def rules_out_a_click(self, rows: Mask) -> bool:
        (other_clicks, clicks), (other_rest, rest) = self._totals(rows.astype(np.int64))
        is_common = rest >= _BARREN_SHARE * (rest + other_rest)
        # The other rows may be few, and then all clicks by chance, so their counts are bounded too.
        odds_elsewhere = _at_least(other_clicks) / _at_most(other_rest)
        return bool(is_common and _BARREN_ODDS_RATIO * _at_most(clicks) < odds_elsewhere * rest)

    def _totals(self, codes: Codes, weights: Floats | float = 1.0) -> tuple[Floats, Floats]:
        """The clicks and the non-clicks of each code."""
        clicks, others = (np.bincount(codes, weights * side, 2) for side in (self.clicked, ~self.clicked))
        return clicks.astype(np.float64), others.astype(np.float64)


def _may_be_strong(field: Field, schema: Schema) -> bool:
    """Whether a sound field of this kind may predict the label very well.

    A user, an item and a side table are known beforehand, and a sparse column holds a whole row's features.
    """
    from_side_table = schema.sources([field.name]) & dict(schema.store_fields).keys()
    return (
        bool(from_side_table)
        or field.kind == "sparse"
        or field.name in (schema.columns.user, schema.columns.item)
    )


def _signs(cells: pl.Series, labels: _Labels, may_be_strong: bool) -> Iterator[str]:
    if not isinstance(cells.dtype, pl.List):
        yield from _signs_of_values(cells, labels, may_be_strong)
        return
    yield from _signs_of_values(cells.list.len().cast(pl.Float64), labels, may_be_strong)
    part, is_sparse = (
        most_telling_part(cells, labels.clicked.astype(np.float64)),
        isinstance(cells.dtype.inner, pl.Struct),
    )
    yield from _signs_of_values(part, labels, may_be_strong, only_by_auc=is_sparse)


def _signs_of_history(lists: pl.Series, own: pl.Series, labels: _Labels) -> Iterator[str]:
    """A history that was written after the impression holds the row's own value if it was clicked."""
    rows, value = pl.DataFrame({"list": lists, "own": own}), pl.col("own")
    ways = {"holds": pl.col("list").list.contains(value), "ends with": pl.col("list").list.last() == value}
    for how, condition in ways.items():
        is_there = rows.select((condition & value.is_not_null()).fill_null(False)).to_series().to_numpy()
        codes = is_there.astype(np.int64)
        if labels.share_meaning_a_click(codes) >= _SURE_SHARE:
            yield f"where it {how} the row's own {own.name}, there is almost always a click"
        if labels.rules_out_a_click(~is_there):
            yield f"there is almost never a click unless it {how} the row's own {own.name}"


def _signs_of_values(
    cells: pl.Series, labels: _Labels, may_be_strong: bool, *, only_by_auc: bool = False
) -> Iterator[str]:
    values, is_number = cells.rank("dense").fill_null(0).to_numpy().astype(np.int64), cells.dtype.is_float()
    of_others = np.bincount(values, ~labels.clicked) / (~labels.clicked).sum()
    may_be_strong |= not is_number and np.sort(of_others)[-_FEW_CATEGORIES:].sum() < 0.9
    codes = _buckets(values, labels.clicked) if is_number else values
    alone = labels.auc_of(codes)
    if alone >= (_STRONG_AUC if labels.are_clicks and not may_be_strong else _NEARLY_PERFECT_AUC):
        yield f"alone it has an AUC of {alone:.3f}"
    if only_by_auc or not labels.are_clicks:
        return
    # A click may fill a cell that is otherwise empty, or that otherwise holds a stand-in such as 0 or "none".
    groupings = [values > 0, of_others[values] < 0.01, *([] if may_be_strong else [codes])]
    share = max(labels.share_meaning_a_click(one.astype(np.int64)) for one in groupings)
    if share >= _SURE_SHARE:
        yield f"values that almost always mean a click hold {share:.0%} of the clicks"
    is_amount = is_number and int(values.max()) > _FEW_CATEGORIES
    if not may_be_strong and labels.rules_out_a_click(values <= (1 if is_amount else 0)):
        yield f"there is almost never a click where it is {'at its lowest or ' * is_amount}missing"


def _buckets(ranks: Codes, clicked: Mask) -> Codes:
    """Each row's bucket. Edges are quantiles of each class, and a value on an edge has its own bucket."""
    quantiles = np.linspace(0, 1, _BUCKETS + 1)
    edges = np.unique([np.quantile(ranks[side], quantiles, method="lower") for side in (clicked, ~clicked)])
    edges = np.union1d(edges, [0])
    return np.searchsorted(edges, ranks, "left") + np.searchsorted(edges, ranks, "right")


def _needed_odds(clicks: Floats, others: Floats) -> Floats:
    # A hundredth of all rows is added, so a code that holds nearly all of them is compared with itself.
    elsewhere = (1.01 * clicks.sum() - clicks) / np.maximum(1.01 * others.sum() - others, 1e-9)
    return np.maximum(_SURE_ODDS, _SURE_ODDS_RATIO * elsewhere)


def _at_most(count: Floats) -> Floats:
    """The 99% upper bound on a Poisson count's mean."""
    return np.asarray(gammaincinv(count + 1, 0.99))


def _at_least(count: Floats) -> Floats:
    """The 99% lower bound on a Poisson count's mean."""
    return np.where(count > 0, gammaincinv(count, 0.01), 0)

"""Parts of the traffic that are judged apart, so that a gain overall cannot hide a loss on one of them."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import ndtri

from clickgate.config.gate import Gate
from clickgate.evaluation.evidence import Holdout
from clickgate.evaluation.verdict import Check, Role, SliceResult
from clickgate.objectives.comparing import Difference
from clickgate.objectives.metrics import Floats

Mask = NDArray[np.bool_]

_RIVALS: tuple[Role, ...] = ("champion", "substitute", "parent")
_VALUES_PER_COLUMN = 12
_FALSE_FAILURE_RATE = 0.005
"""The chance that a sound model fails any of the slices."""


def column_slices(column: pl.Series, like: pl.Series | None = None) -> Iterator[tuple[str, Mask]]:
    """A number's quartiles, or the most frequent categories; and the rows where the column is missing.

    With `like`, the quartiles and categories are that column's, so slices stay the same over time.
    """
    like = column if like is None else like
    if column.dtype.is_float():
        yield from _quartiles(column, like)
    else:
        several = isinstance(column.dtype, pl.List)
        values = (like.explode() if several else like).drop_nulls().alias("value").value_counts()
        for value in values.sort("count", "value", descending=[True, False])["value"][:_VALUES_PER_COLUMN]:
            found = column.list.contains(value) if several else column == value
            yield f"{column.name} = {value}", found.fill_null(False).to_numpy()
    if column.null_count():
        yield f"{column.name} is missing", column.is_null().to_numpy()


def judge_slices(
    holdout: Holdout, scores: Mapping[Role, Floats], settings: Gate
) -> tuple[list[Check], list[SliceResult]]:
    """Compare each slice with the champion or its substitute or, without either, with the dense parent."""
    usable = set(holdout.schema.sliceable) & set(holdout.rows.columns)
    if absent := [name for name in settings.slices if name not in usable]:
        detail = f"gate.slices names {', '.join(absent)}, which the holdout cannot be divided by."
        return [Check.of("slices", "fail", detail)], []
    masks = {name: mask for name, mask in _slices(holdout, settings) if mask.any()}
    rival = next((role for role in _RIVALS if role in scores), None)
    sharing = len(holdout.schema.objectives) if holdout.further else 1
    z = -float(ndtri(_FALSE_FAILURE_RATE / max(len(masks), 1) / sharing))
    results = [
        _judge_one(
            name,
            holdout.where(mask),
            scores["challenger"][mask],
            scores[rival][mask] if rival else None,
            settings,
            z,
        )
        for name, mask in masks.items()
    ]
    judged = [result for result in results if result.difference is not None]
    if not judged:
        return [], results
    if failed := [result for result in judged if result.failed]:
        losses = "; ".join(f"{r.name} ({r.difference.value:+.4f})" for r in failed if r.difference)
        detail = f"It is worse than the {rival} by more than {settings.slice_margin:g} on: {losses}."
        return [Check.of("slices", "fail", detail)], results
    detail = (
        f"{len(judged)} of {len(results)} had enough rows; none is surely worse than under the {rival} "
        f"by more than {settings.slice_margin:g}."
    )
    return [Check.of("slices", "pass", detail)], results


def _judge_one(
    name: str, part: Holdout, challenger: Floats, rival: Floats | None, settings: Gate, z: float
) -> SliceResult:
    measures = part.task.measure(part.labels, challenger, part.weights)
    if rival is None or part.rows.height < settings.min_slice_rows or part.scarcest < settings.min_clicks:
        return SliceResult(name=name, measures=measures)
    gain = (part.quality(challenger) - part.quality(rival)).estimate(part.users)
    low, high = gain.interval(z)
    difference = Difference(value=gain.value, low=low, high=high)
    return SliceResult(
        name=name, measures=measures, difference=difference, failed=high < -settings.slice_margin
    )


def _slices(holdout: Holdout, settings: Gate) -> Iterator[tuple[str, Mask]]:
    for name, mask in (("new users", holdout.new_users), ("new items", holdout.new_items)):
        if mask is not None:
            yield name, np.asarray(mask, dtype=bool)
    for name in settings.slices:
        yield from column_slices(holdout.rows.get_column(name))


def _quartiles(column: pl.Series, like: pl.Series) -> Iterator[tuple[str, Mask]]:
    if like.null_count() == len(like):
        return
    values = column.to_numpy()
    edges = np.unique(np.nanquantile(like.to_numpy(), [0.25, 0.5, 0.75], method="lower"))
    yield f"{column.name} ≤ {edges[0]:.4g}", values <= edges[0]
    for low, high in pairwise(edges):
        yield f"{low:.4g} < {column.name} ≤ {high:.4g}", (values > low) & (values <= high)
    yield f"{column.name} > {edges[-1]:.4g}", values > edges[-1]

"""Native loops that read and update only the table rows which a batch touches.

`pooled` and its gradient are [groups, size, rows]: with rows last, what follows is long vectors and plain
matrix products.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ids = NDArray[np.int32]
Groups = NDArray[np.int64]

LARGEST_PULL = 0.25
"""Pulled from both sides by more than this share of the gap, a bucket would overshoot."""
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc"}}


def kernel(function: Callable[..., Any]) -> Any:
    """Unlike the scoring kernels, these allocate, and may reorder sums so that they vectorise."""
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # there is nowhere to keep the cache
        return numba.njit(function, **_OPTIONS)


@kernel
def gather(weight: Floats, ids: Ids, values: Floats, slot_groups: Groups, pooled: Floats) -> None:
    """pooled[group, :, row] += value · weight[id], for each slot."""
    first, size = 0, weight.shape[1]
    while first < ids.shape[1]:
        group, end = slot_groups[first], first + 1
        while size > 1 and end < ids.shape[1] and slot_groups[end] == group:
            end += 1
        if end - first > 1:  # A list is summed a row at a time, which skips its padding.
            sums = np.zeros((len(ids), size), np.float32)
            for row in range(len(ids)):
                for slot in range(first, end):
                    feature, value = np.uint32(ids[row, slot]), values[row, slot]
                    for d in range(size if value != 0 else 0):
                        sums[row, d] += value * weight[feature, d]
            pooled[group] += sums.T
        else:
            features, strengths = ids[:, first].astype(np.uint32), values[:, first].copy()
            for d in range(size):
                total = pooled[group, d]
                for row in range(len(features)):
                    total[row] += strengths[row] * weight[features[row], d]
        first = end


@kernel
def products(
    weight: Floats, ids: Ids, values: Floats, slot_groups: Groups, vectors: Floats, found: Floats
) -> None:
    """found[row, slot] = ⟨weight[id], vectors[row, group]⟩, or 0 where the slot's value is 0."""
    for row in range(len(ids)):
        for slot in range(ids.shape[1]):
            feature, group, total = np.uint32(ids[row, slot]), np.uint32(slot_groups[slot]), np.float32(0)
            for d in range(weight.shape[1] if values[row, slot] != 0 else 0):
                total += weight[feature, d] * vectors[row, group, d]
            found[row, slot] = total


@kernel
def sum_by_feature(
    ids: Ids, values: Floats, slot_groups: Groups, gradient: Floats, places: Ids
) -> tuple[Ids, Floats, Floats]:
    """The features in the batch, how often each occurs, and its summed gradient.

    `places` is scratch space with one entry a feature: all -1 on entry, and again on return.
    """
    (rows, slots), size = ids.shape, gradient.shape[1]
    features = np.empty(ids.size, np.int32)
    occurrences = np.empty(ids.size, np.float32)
    sums = np.empty((ids.size, size), np.float32)
    found, own_places, by_row = 0, np.empty(rows, np.uint32), np.empty((rows, size), np.float32)
    for slot in range(slots):
        strengths, first_new = values[:, slot].copy(), found
        for row in range(rows):
            feature = np.uint32(ids[row, slot])
            if places[feature] < 0:
                places[feature], features[found], occurrences[found] = found, feature, 0
                found += 1
            own_places[row] = places[feature]
            occurrences[own_places[row]] += np.float32(strengths[row] != 0)
        sums[first_new:found] = 0
        if slot == 0 or slot_groups[slot] != slot_groups[slot - 1]:
            by_group = gradient[slot_groups[slot]]
            for row in range(rows):
                for d in range(size):
                    by_row[row, d] = by_group[d, row]
        for row in range(rows):
            place, strength = own_places[row], strengths[row]
            for d in range(size if strength != 0 else 0):
                sums[place, d] += strength * by_row[row, d]
    for place in range(found):
        places[features[place]] = -1
    return features[:found], occurrences[:found], sums[:found]


@kernel
def adagrad(
    weight: Floats,
    squares: Floats,
    penalties: Floats,
    features: Ids,
    occurrences: Floats,
    sums: Floats,
    rate: float,
    damping: float,
    keep_zeros: bool,
) -> None:
    """One proximal step on each of `features`; `RowAdagrad` gives the equations."""
    size = weight.shape[1]
    for place in range(len(features)):
        feature = np.uint32(features[place])
        square = np.float32(0)
        for d in range(size):
            square += sums[place, d] * sums[place, d]
        squares[feature] += square / np.float32(size)
        step = np.float32(rate) / (np.float32(damping) + np.sqrt(squares[feature]))
        shrink = np.float32(1) / (np.float32(1) + step * occurrences[place] * penalties[feature])
        for d in range(size):
            old = weight[feature, d]
            weight[feature, d] = old if keep_zeros and old == 0 else (old - step * sums[place, d]) * shrink


@kernel
def smooth(
    weight: Floats, squares: Floats, lower: Groups, rate: float, damping: float, keep_zeros: bool
) -> None:
    """Pull each of the rows `lower` and the row above it together, all from where they stood before."""
    pulls = np.empty((len(lower), weight.shape[1]), np.float32)
    for place, row in enumerate(lower):
        step = min(rate / (damping + np.sqrt(min(squares[row], squares[row + 1]))), LARGEST_PULL)
        for d in range(weight.shape[1]):
            below, above = weight[row, d], weight[row + 1, d]
            pulls[place, d] = 0 if keep_zeros and (below == 0 or above == 0) else (above - below) * step
    for place, row in enumerate(lower):
        for d in range(weight.shape[1]):
            weight[row, d] += pulls[place, d]
            weight[row + 1, d] -= pulls[place, d]

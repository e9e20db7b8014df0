"""Native loops that read and update only the table rows which a batch touches."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ids = NDArray[np.int32]
Groups = NDArray[np.int64]

_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc"}}


def kernel(function: Callable[..., Any]) -> Any:
    """Unlike the scoring kernels, these allocate, and may reorder sums so that they vectorise."""
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # there is nowhere to keep the cache
        return numba.njit(function, **_OPTIONS)


@kernel
def gather(weight: Floats, ids: Ids, values: Floats, slot_groups: Groups, pooled: Floats) -> None:
    """pooled[row, group] += value · weight[id], for each slot."""
    for row in range(ids.shape[0]):
        for slot in range(ids.shape[1]):
            feature, value, group = np.uint32(ids[row, slot]), values[row, slot], np.uint32(slot_groups[slot])
            for d in range(weight.shape[1]):
                pooled[row, group, d] += value * weight[feature, d]


@kernel
def sum_by_feature(
    ids: Ids, values: Floats, slot_groups: Groups, gradient: Floats, places: Ids
) -> tuple[Ids, Floats, Floats]:
    """The features in the batch, how often each occurs, and its summed gradient.

    `places` is scratch space with one entry a feature: all -1 on entry, and again on return.
    """
    size = gradient.shape[2]
    features = np.empty(ids.size, np.int32)
    occurrences = np.empty(ids.size, np.float32)
    sums = np.empty((ids.size, size), np.float32)
    found = 0
    for row in range(ids.shape[0]):
        for slot in range(ids.shape[1]):
            feature, value, group = np.uint32(ids[row, slot]), values[row, slot], np.uint32(slot_groups[slot])
            if value == 0:
                continue
            if places[feature] < 0:
                places[feature], features[found], occurrences[found] = found, feature, 0
                for d in range(size):
                    sums[found, d] = 0
                found += 1
            place = np.uint32(places[feature])
            occurrences[place] += 1
            for d in range(size):
                sums[place, d] += value * gradient[row, group, d]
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

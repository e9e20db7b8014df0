"""A paired bootstrap of AUC that draws whole users, because one user's rows are not independent.

Field and Welsh (2007), "Bootstrapping Clustered Data".
"""

import numba
import numpy as np
from numpy.typing import NDArray

from clickgate.objectives.metrics import Floats

RESAMPLES = 1_000
# More users than this are pooled at random. Pools are as independent as users, and the draws stay small.
_MAX_POOLS = 5_000


class UserBootstrap:
    """Every model is scored on the same resamples, so their AUCs can be subtracted."""

    def __init__(self, labels: Floats, weights: Floats, users: NDArray[np.int64], seed: int) -> None:
        random = np.random.default_rng(seed % 2**64)
        count = int(users.max()) + 1
        pools = min(count, _MAX_POOLS)
        self._clicked, self._weights = labels > 0.5, weights
        self._pool = (random.permutation(count) % pools)[users]
        draws = [np.bincount(random.integers(pools, size=pools), minlength=pools) for _ in range(RESAMPLES)]
        self._draws = np.stack(draws, axis=1).astype(np.uint8)

    def aucs(self, scores: Floats) -> Floats:
        """One AUC a resample; NaN where a resample lacks a class."""
        order = np.argsort(scores)
        return _aucs(
            scores[order], self._clicked[order], self._weights[order], self._pool[order], self._draws
        )


@numba.njit(cache=True, error_model="numpy")
def _aucs(
    scores: Floats,
    clicked: NDArray[np.bool_],
    weights: Floats,
    pool: NDArray[np.int64],
    draws: NDArray[np.uint8],
) -> Floats:
    """One pass up the sorted scores, with all the resamples side by side."""
    lanes = draws.shape[1]
    wins, clicks, others = np.zeros(lanes), np.zeros(lanes), np.zeros(lanes)
    tied_clicks, tied_others = np.zeros(lanes), np.zeros(lanes)
    for row in range(len(scores)):
        tied = tied_clicks if clicked[row] else tied_others
        times, weight = draws[pool[row]], weights[row]
        for lane in range(lanes):
            tied[lane] += weight * times[lane]
        if row + 1 == len(scores) or scores[row + 1] != scores[row]:
            for lane in range(lanes):
                wins[lane] += tied_clicks[lane] * (others[lane] + tied_others[lane] / 2)
                clicks[lane] += tied_clicks[lane]
                others[lane] += tied_others[lane]
                tied_clicks[lane] = tied_others[lane] = 0
    return wins / (clicks * others)

"""Works out the values by which `/rank` orders its candidates."""

import logging
from collections.abc import Collection
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from clickgate.config.blend import parse_blend
from clickgate.scoring.model import Scores
from clickgate.serving.requests.errors import RequestError
from clickgate.serving.requests.rows import RequestRows

logger = logging.getLogger(__name__)


def blended(
    rank_by: str, scores: Scores, rows: RequestRows, objectives: Collection[str]
) -> NDArray[np.float64] | None:
    """Each candidate's value, or None if `rank_by` reads one of `objectives` that has no `scores`.

    That happens before a version with a new objective is promoted, and after a rollback to one without it.
    """
    blend = parse_blend(rank_by)
    others = [name for name in blend.names if name not in scores]
    if lacking := [name for name in others if name in objectives]:
        _warn_once(
            f"rank_by reads {lacking[0]}, which a served version does not predict. It ranks by its score."
        )
        return None
    values = blend.values(scores | {name: np.array(rows.numbers(name, "rank_by"), float) for name in others})
    if not (is_finite := np.isfinite(values)).all():
        raise RequestError(
            f"candidates[{is_finite.argmin()}]", "rank_by gives no finite value for its numbers"
        )
    return values


@lru_cache(maxsize=16)
def _warn_once(message: str) -> None:
    logger.warning(message)

"""Sets the level of a model's click probabilities."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

Floats = NDArray[np.floating]


def click_offset(labels: Floats, weights: Floats, logits: Floats) -> float:
    """The shift that makes predicted clicks equal observed ones, less what chance would explain."""
    offset, information = 0.0, 1.0
    for _ in range(10):
        scores = expit(logits.astype(np.float64) + offset)
        # The 1 keeps the shift finite for rows without a click.
        information = (weights * scores * (1 - scores)).sum() + 1
        offset -= np.clip(((weights * (scores - labels)).sum() + offset) / information, -1, 1)
    return float(offset * offset**2 / (offset**2 + 1 / information))

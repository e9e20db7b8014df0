"""Lets an uncertain candidate come first as often as it may really be the best (Thompson sampling).

The logarithm of each candidate's value is taken to be off by a Gumbel error, whose variance falls as the
model learns more about the candidate. The probability that it is the highest is worked out, and the first
candidate is drawn with just those probabilities. So the propensities that are stated are exact.

Chapelle and Li (2011), "An Empirical Evaluation of Thompson Sampling".
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clickgate.objectives.metrics import Floats

_NEW_DEVIATION = 1.0
"""How far off the logit of a candidate is of which the model has learned nothing."""
_LEAST_DEVIATION = 0.2
"""However well a candidate is known, its score for this one request is off by about so much."""
_SCALE = 6**0.5 / np.pi
"""Of a Gumbel distribution whose standard deviation is 1."""
_GRID = np.linspace(0, 1, 65, dtype=np.float32)[:, None]
_BELOW, _ABOVE, _LARGEST_EXPONENT = 2.5, 12.0, 30.0


@dataclass(frozen=True, slots=True)
class Draw:
    """What an exploring request logs of all its candidates, so that another version can be tried on them."""

    chances: Floats
    """Each one's probability of coming first, given that the request explores."""
    values: Floats
    multipliers: Floats
    returned: int
    """How many of the candidates, best first, the reply holds."""


def chances_of(values: Floats, information: NDArray[np.floating]) -> Floats:
    """Each candidate's probability of having the highest value, given the `information` about its logit.

    A value that is not above zero has no chance, unless none is.
    """
    chances, open_ = np.zeros(len(values)), np.flatnonzero((values > 0) & (values < np.inf))
    if not len(open_) or np.isposinf(values).any():
        chances[values.argmax()] = 1
        return chances
    variances = _LEAST_DEVIATION**2 + 1 / (_NEW_DEVIATION**-2 + information[open_].astype(np.float32))
    scales = (_SCALE * np.sqrt(variances)).astype(np.float32)
    modes = np.log(values[open_]).astype(np.float32) - np.float32(np.euler_gamma) * scales
    low, high = (modes - _BELOW * scales).max(), (modes + _ABOVE * scales).max()
    # A candidate lies below x with the probability exp(-tail), and all of them with exp(-sum of the tails).
    exponents = (modes - (low + (high - low) * _GRID)) / scales
    tails = np.exp(exponents.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))
    within = tails[:-1] - tails[1:]
    highest_within = np.diff(np.exp(-tails.sum(axis=1, dtype=np.float64)))
    chances[open_] = (highest_within / within.sum(axis=1)) @ within
    return chances / chances.sum()

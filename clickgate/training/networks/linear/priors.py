"""Penalties on one field's linear weights that set their own strength, by the evidence (empirical Bayes).

A penalty λ wᵀS w / 2 is a Gaussian prior. With C the covariance of the fitted weights, P the whole prior's
precision and φ the labels' dispersion, the marginal likelihood is highest where

    λ wᵀS w = φ λ tr((P⁻¹ − C) S)

The right side counts the weights that the data has pinned down. Solving for λ again and again converges.
This is the evidence framework of MacKay (1992), "Bayesian Interpolation".
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickgate.features.encoding.encoder_kernel import RESERVED_IDS

Doubles = NDArray[np.float64]

_START, _WEAKEST, _STRONGEST = 50.0, 0.3, 3_000.0
_CURVE_START, _CURVE_WEAKEST, _CURVE_STRONGEST = (10.0, 10.0, 300.0, 1_000.0), 0.1, 1e8
_TINY = 1e-3
"""Added to both sides of the equation, it leaves a penalty alone where the data says nothing about it."""


class LinearEvidence(NamedTuple):
    """Two numbers for each linear weight, whose sum is its precision."""

    prior: Doubles
    curvature: Doubles


@dataclass(frozen=True)
class Quadratic:
    """The summed loss near the present weights, as a function of one field's weights and of the bias."""

    slopes: Doubles
    curvatures: Doubles
    """One for each weight or, for a vector, whose weights act together, the whole matrix."""
    couplings: Doubles
    """The second derivative by a weight and the bias."""
    bias_slope: float
    bias_curvature: float
    dispersion: float
    """1 for unweighted clicks; the residuals' variance in regression."""


class Independent:
    """For categories: λ ‖w‖² / 2."""

    def __init__(self) -> None:
        self.penalty = _START

    def precisions(self, curvatures: Doubles) -> Doubles:
        """What the prior adds to each weight's curvature."""
        return np.full(len(curvatures), self.penalty)

    def step(self, loss: Quadratic, weights: Doubles) -> Doubles:
        """The Newton step of the weights, with the bias free to follow. The penalty then adapts to it."""
        change, variances = _newton_step(loss, weights, self.penalty)
        determined = (1 - self.penalty * variances).sum()
        ratio = _penalty_factor(
            loss.dispersion * determined, self.penalty * np.square(weights + change).sum()
        )
        self.penalty = float(np.clip(self.penalty * ratio, _WEAKEST, _STRONGEST))
        return change


class Curve:
    """For a number: a penalty on "missing", and one each on its buckets' size, slope and bend."""

    def __init__(self, size: int) -> None:
        reserved, buckets = np.split(np.eye(size), [RESERVED_IDS])
        differences = reserved, *(np.diff(buckets, order, axis=0) for order in range(3))
        self._shapes = np.stack([rows.T @ rows for rows in differences])
        self._penalties = np.array(_CURVE_START)

    def precisions(self, curvatures: Doubles) -> Doubles:
        """What the prior adds to each weight's curvature, with its neighbours free to follow."""
        covariance = np.linalg.inv(np.diag(curvatures) + np.tensordot(self._penalties, self._shapes, 1))
        return np.maximum(1 / np.diag(covariance) - curvatures, _CURVE_WEAKEST)

    def step(self, loss: Quadratic, weights: Doubles) -> Doubles:
        """As `Independent.step`."""
        prior, follows = np.tensordot(self._penalties, self._shapes, 1), loss.couplings / loss.bias_curvature
        curvatures = np.diag(loss.curvatures) if loss.curvatures.ndim == 1 else loss.curvatures
        covariance = np.linalg.inv(curvatures - np.outer(loss.couplings, follows) + prior)
        change: Doubles = covariance @ (follows * loss.bias_slope - loss.slopes - prior @ weights)
        determined = self._penalties * np.tensordot(self._shapes, np.linalg.inv(prior) - covariance)
        paid = self._penalties * (self._shapes @ (weights + change) @ (weights + change))
        ratios = _penalty_factor(loss.dispersion * determined, paid)
        self._penalties = np.clip(self._penalties * ratios, _CURVE_WEAKEST, _CURVE_STRONGEST)
        return change


class Ridge(Curve):
    """For a vector: one penalty on the size of all its weights."""

    def __init__(self, size: int) -> None:
        self._shapes, self._penalties = np.eye(size)[np.newaxis], np.array([_CURVE_START[0]])


class Anchored:
    """For a change to fitted weights: each is held by its prior and by the curvature of the earlier rows."""

    def __init__(self, precisions: Doubles) -> None:
        self._precisions = precisions

    def step(self, loss: Quadratic, weights: Doubles) -> Doubles:
        if loss.curvatures.ndim == 1:
            return _newton_step(loss, weights, self._precisions)[0]
        # A vector's numbers are taken to have been about as correlated in the earlier rows as in these.
        sizes = np.sqrt(self._precisions / np.maximum(loss.curvatures.diagonal(), _TINY))
        anchor = 0.9 * np.outer(sizes, sizes) * loss.curvatures + 0.1 * np.diag(self._precisions)
        follows = loss.couplings / loss.bias_curvature
        curvatures = loss.curvatures - np.outer(loss.couplings, follows) + anchor
        return np.linalg.solve(curvatures, follows * loss.bias_slope - loss.slopes - anchor @ weights)


Prior = Independent | Curve | Anchored


def _newton_step(loss: Quadratic, weights: Doubles, penalty: float | Doubles) -> tuple[Doubles, Doubles]:
    """The step under a penalty on each weight's square, and the weights' variances after it."""
    inverse = 1 / (loss.curvatures + penalty)
    slopes, coupled = loss.slopes + penalty * weights, inverse * loss.couplings
    bias_curvature = loss.bias_curvature - loss.couplings @ coupled
    change = coupled * (loss.bias_slope - slopes @ coupled) / bias_curvature - inverse * slopes
    return change, inverse + coupled**2 / bias_curvature


def _penalty_factor(determined: Doubles, paid: Doubles) -> Doubles:
    return (np.maximum(determined, 0) + _TINY) / (np.maximum(paid, 0) + _TINY)

import math

import numpy as np
import pytest
from sklearn import metrics

from clickgate.objectives import CLICKS, REGRESSION
from clickgate.objectives.metrics import auc


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    scores = random.uniform(0.05, 0.6, 3_000).round(2)
    return (random.random(3_000) < scores).astype(float), scores, random.uniform(0.2, 5, 3_000)


def test_weighted_measures_with_ties_match_scikit_learn(rows):
    labels, scores, weights = rows
    found = CLICKS.measure(labels, scores, weights)
    loss = metrics.log_loss(labels, scores, sample_weight=weights)
    constant = np.full(len(labels), np.average(labels, weights=weights))
    assert found.auc == pytest.approx(metrics.roc_auc_score(labels, scores, sample_weight=weights))
    assert found.log_loss == pytest.approx(loss)
    assert found.normalised_entropy == pytest.approx(
        loss / metrics.log_loss(labels, constant, sample_weight=weights)
    )
    assert found.calibration == pytest.approx(scores @ weights / (labels @ weights))
    assert REGRESSION.measure(labels, scores, weights).rmse == pytest.approx(
        metrics.root_mean_squared_error(labels, scores, sample_weight=weights)
    )


def test_grouped_auc_is_the_weighted_mean_over_groups_with_both_classes(rows):
    labels, scores, weights = rows
    groups = np.random.default_rng(1).integers(500, size=len(labels))
    masks = [mask for group in range(500) if len(set(labels[mask := groups == group])) == 2]
    expected = np.average(
        [metrics.roc_auc_score(labels[m], scores[m], sample_weight=weights[m]) for m in masks],
        weights=[weights[m].sum() for m in masks],
    )
    assert CLICKS.measure(labels, scores, weights, groups=groups).grouped_auc == pytest.approx(expected)


@pytest.mark.parametrize(("labels", "scores"), [([], []), ([1, 1], [0.2, 0.3]), ([0, 1], [0.2, math.nan])])
def test_auc_is_undefined_without_both_classes_or_with_nan(labels, scores):
    assert math.isnan(auc(labels, scores))
    assert CLICKS.measure(labels, scores).auc is None

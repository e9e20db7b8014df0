"""Once clicks are in: is the model still as good as when it was gated?"""

import math
from collections.abc import Iterator, Sequence

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import SCORE
from clickgate.drift.readings import Finding
from clickgate.drift.reference import Reference
from clickgate.gate.evidence import Holdout
from clickgate.gate.slices import column_slices
from clickgate.measures.intervals import auc_influence, calibration_influence, entropy_influence
from clickgate.measures.metrics import Floats, Measures

Z = 3.0
"""Every window is another look, so noise gets more room here than at the gate."""
_MIN_CLICKS = 10


def served_scores(labelled: Holdout) -> Floats:
    return labelled.rows[SCORE].cast(pl.Float64).to_numpy()


def measure_quality(
    reference: Reference, labelled: Holdout, columns: Sequence[str]
) -> tuple[Measures, dict[str, Measures]]:
    """Overall, and for the slices of `columns`."""
    labels, scores, weights = labelled.labels, served_scores(labelled), labelled.weights
    slices = {
        title: labelled.task.measure(labels[mask], scores[mask], weights[mask])
        for name in columns
        if name in labelled.rows.columns and name in reference.sample.columns
        for title, mask in column_slices(labelled.rows[name], like=reference.sample[name])
        if mask.any()
    }
    return labelled.measure(scores), slices


def decay(reference: Reference, labelled: Holdout, config: Config) -> Iterator[Finding]:
    if (
        not labelled.task.predicts_clicks
        or labelled.scarcest < _MIN_CLICKS
        or labelled.rows.height < config.monitoring.min_rows
    ):
        return
    thresholds = config.monitoring.thresholds
    rows = labelled.labels, served_scores(labelled), labelled.weights

    bias = calibration_influence(*rows).estimate(labelled.users)
    if abs(bias.value) - Z * bias.error > math.log1p(thresholds.calibration):
        detail = (
            f"Calibration is off: the model predicts {math.exp(bias.value):.2f} times the observed clicks"
        )
        yield Finding(kind="calibration", detail=detail)
    if not reference.quality:
        return
    was, now = reference.quality["auc"], auc_influence(*rows).estimate(labelled.users)
    if was.value - now.value - Z * math.hypot(was.error, now.error) > thresholds.auc_drop:
        yield Finding(kind="auc", detail=f"AUC fell from {was.value:.3f} to {now.value:.3f}")
    was, now = reference.quality["normalised_entropy"], entropy_influence(*rows).estimate(labelled.users)
    if now.value - was.value - Z * math.hypot(was.error, now.error) > thresholds.entropy_rise:
        yield Finding(
            kind="entropy", detail=f"Normalised entropy rose from {was.value:.3f} to {now.value:.3f}"
        )

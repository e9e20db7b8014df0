"""Compares a version's quality on labelled traffic with its quality at the gate."""

import math
from collections.abc import Iterator, Sequence

import polars as pl

from clickgate.config import Config
from clickgate.config.schema import SCORE
from clickgate.evaluation.evidence import Holdout
from clickgate.evaluation.slices import column_slices
from clickgate.health.measuring.reference import Reference
from clickgate.health.readings import MIN_CLICKS, Finding
from clickgate.objectives.intervals import auc_influence, calibration_influence, entropy_influence
from clickgate.objectives.metrics import Floats, Measures

Z = 3.0
"""Standard errors that a change must exceed. More than at the gate, because every window is tested."""


def shown_scores(labelled: Holdout) -> Floats:
    """At the positions where the rows were shown."""
    return labelled.rows[SCORE].cast(pl.Float64).to_numpy()


def measure_quality(
    reference: Reference, labelled: Holdout, columns: Sequence[str]
) -> tuple[Measures, dict[str, Measures]]:
    """Overall, and for the slices of `columns`."""
    labels, scores, weights = labelled.labels, shown_scores(labelled), labelled.weights
    slices = {
        title: labelled.task.measure(labels[mask], scores[mask], weights[mask])
        for name in columns
        if name in labelled.rows.columns and name in reference.sample.columns
        for title, mask in column_slices(labelled.rows[name], like=reference.sample[name])
        if mask.any()
    }
    return labelled.measure(scores), slices


def quality_findings(reference: Reference, labelled: Holdout, config: Config) -> Iterator[Finding]:
    too_few = labelled.rows.height < config.monitoring.min_rows
    if too_few or not labelled.task.predicts_clicks or labelled.scarcest < MIN_CLICKS:
        return
    thresholds = config.monitoring.thresholds
    rows = labelled.labels, shown_scores(labelled), labelled.weights

    bias = calibration_influence(*rows).estimate(labelled.users)
    if abs(bias.value) - Z * bias.error > math.log1p(thresholds.calibration):
        detail = f"the model predicts {math.exp(bias.value):.2f} times the observed clicks"
        yield Finding(kind="calibration", detail=f"Calibration is off: {detail}")
    if not (expected := reference.quality_to_expect(labelled.rows)):
        return
    was, now = expected["auc"], auc_influence(*rows).estimate(labelled.users)
    if was.value - now.value - Z * math.hypot(was.error, now.error) > thresholds.auc_drop:
        yield Finding(kind="auc", detail=f"AUC fell from {was.value:.3f} to {now.value:.3f}")
    was, now = expected["normalised_entropy"], entropy_influence(*rows).estimate(labelled.users)
    if now.value - was.value - Z * math.hypot(was.error, now.error) > thresholds.entropy_rise:
        detail = f"Normalised entropy rose from {was.value:.3f} to {now.value:.3f}"
        yield Finding(kind="entropy", detail=detail)

"""Compares a version's quality on labelled traffic with its quality at the gate."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from clickgate.config.monitoring import Monitoring
from clickgate.config.schema import SCORE
from clickgate.evaluation.slices import column_slices
from clickgate.health.measuring.reference import Reference
from clickgate.health.readings import MIN_CLICKS, Finding, LimitName, ObjectiveReading
from clickgate.objectives.comparing import LabelledRows
from clickgate.objectives.intervals import auc_influence, calibration_influence, entropy_influence
from clickgate.objectives.metrics import Floats, Measures

Z_ALERT = 3.0
"""The standard errors that a change must exceed: more than at the gate, because every window is tested."""


class QualityLimits(NamedTuple):
    limits: dict[LimitName, float]
    findings: list[Finding]
    """There is one for each limit that was passed."""


def shown_scores(labelled: LabelledRows) -> Floats:
    """The rows' scores at the positions where they were shown."""
    return labelled.rows[SCORE].cast(pl.Float64).to_numpy()


def measure_quality(
    reference: Reference, labelled: LabelledRows, columns: Sequence[str]
) -> tuple[Measures, dict[str, Measures]]:
    """The measures of all the rows, and those of each slice of `columns` by its title."""
    labels, scores, weights = labelled.labels, shown_scores(labelled), labelled.weights
    slices = {
        title: labelled.task.measure(labels[mask], scores[mask], weights[mask])
        for name in columns
        if name in labelled.rows.columns and name in reference.sample.columns
        for title, mask in column_slices(labelled.rows[name], like=reference.sample[name])
        if mask.any()
    }
    return labelled.measure(scores), slices


def quality_limits(reference: Reference, labelled: LabelledRows, settings: Monitoring) -> QualityLimits:
    """Hold labelled rows to the version's figures at its promotion. Too few rows are held to nothing."""
    too_few = labelled.rows.height < settings.min_rows
    if too_few or not labelled.task.predicts_clicks:
        return QualityLimits({}, [])
    if labelled.scarcest < MIN_CLICKS:
        return _too_few_events(labelled, settings) if labelled.further else QualityLimits({}, [])
    thresholds, findings = settings.thresholds, []
    rows = labelled.labels, shown_scores(labelled), labelled.weights

    bias = calibration_influence(*rows).estimate(labelled.users)
    room = math.log1p(thresholds.calibration) + Z_ALERT * bias.error
    limits: dict[LimitName, float] = {"calibration_low": math.exp(-room), "calibration_high": math.exp(room)}
    if abs(bias.value) > room:
        what = "events" if labelled.further else "clicks"
        detail = f"the model predicts {math.exp(bias.value):.2f} times the observed {what}"
        findings.append(Finding(kind="calibration", detail=f"Calibration is off: {detail}"))
    if expected := reference.quality_to_expect(labelled.rows):
        was, now = expected["auc"], auc_influence(*rows).estimate(labelled.users)
        limits["auc"] = was.value - thresholds.auc_drop - Z_ALERT * math.hypot(was.error, now.error)
        if now.value < limits["auc"]:
            findings.append(Finding(kind="auc", detail=f"AUC fell from {was.value:.3f} to {now.value:.3f}"))
        was, now = expected["normalised_entropy"], entropy_influence(*rows).estimate(labelled.users)
        highest = was.value + thresholds.entropy_rise + Z_ALERT * math.hypot(was.error, now.error)
        limits["normalised_entropy"] = highest
        if now.value > highest:
            detail = f"Normalised entropy rose from {was.value:.3f} to {now.value:.3f}"
            findings.append(Finding(kind="entropy", detail=detail))
    return QualityLimits({name: limit for name, limit in limits.items() if math.isfinite(limit)}, findings)


def measure_further(
    reference: Reference, rows: pl.DataFrame, settings: Monitoring
) -> tuple[dict[str, ObjectiveReading], list[Finding]]:
    """Measure each further objective on labelled rows, and hold it to its own figures at the promotion."""
    readings, findings = {}, list[Finding]()
    for own in reference.further:
        name, scores = own.model.objective.name, own.scores_as_shown(rows)
        labelled = LabelledRows(rows.with_columns(pl.Series(SCORE, scores)), own.schema).of(
            own.model.objective
        )
        limits, found = quality_limits(own, labelled, settings)
        readings[name] = ObjectiveReading(
            quality=labelled.measure(scores), mean_score=scores.mean(), limits=limits
        )
        findings += (Finding(kind=one.kind, column=name, detail=f"{name}: {one.detail}") for one in found)
    return readings, findings


def _too_few_events(labelled: LabelledRows, settings: Monitoring) -> QualityLimits:
    """A handful of events judges no ranking, but it is a finding where far more were predicted."""
    expected, observed = (float(labelled.weights @ one) for one in (shown_scores(labelled), labelled.labels))
    if expected / (1 + settings.thresholds.calibration) < observed + Z_ALERT * (
        math.sqrt(observed) + Z_ALERT
    ):
        return QualityLimits({}, [])
    detail = (
        f"Calibration is off: the model expected {expected:,.0f} events by now, and {observed:,.0f} have come"
    )
    return QualityLimits(
        {"calibration_high": 1 + settings.thresholds.calibration},
        [Finding(kind="calibration", detail=detail)],
    )

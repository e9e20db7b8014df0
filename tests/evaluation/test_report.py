import re

import numpy as np
import polars as pl
import pytest

from clickgate.config.gate import Gate
from clickgate.evaluation.judge import Holdout, judge
from clickgate.evaluation.report import charts
from clickgate.evaluation.report.page import render
from clickgate.storage.manifest import Stage
from tests.evaluation.trials import Trial, contender, manifest

STAGES = (
    Stage(name="dense", measure=0.7581, weight_bytes=5_000_000, microseconds_per_row=22),
    Stage(name="mlp", sparsity={"D": 0.99}, measure=0.7578, weight_bytes=2_000_000, microseconds_per_row=2),
)


def test_the_report_shows_the_evidence_escapes_log_text_and_loads_nothing():
    trial = Trial()
    rows = trial.rows.with_columns(device="<script>" + pl.col("device"))
    settings = Gate(margin=0.005, slices=("device",))
    verdict = judge(Holdout(rows, trial.schema), trial.model("v2"), settings, champion=trial.model("v1"))
    page = render("v2", manifest(trial.schema, stages=STAGES), verdict, np.array([[0, 0.5], [0.5, 0]]))

    for shown in (
        *(check.name for check in verdict.checks),
        f"{verdict.measures['challenger'].auc:.4f}",
        "margin 0.005",
        'aria-label="AUC against size of the weights"',
        'aria-label="AUC against µs a row"',
        'aria-label="Calibration"',
        "price × device: 0.5",
        "device = &lt;script&gt;0",
        "partitions/log/a.parquet",
    ):
        assert shown in page
    assert not re.search(r"<script|src=|https?:|url\((?!#)|href=\"(?!#|data:)", page)
    assert "var(--accent)" in page and "#0000a" not in page, "the charts follow the page's theme"
    assert len(page) < 100_000


@pytest.mark.parametrize("scores", [np.zeros(0), None])
def test_a_verdict_without_evidence_still_has_a_report(scores):
    trial = Trial(0)
    verdict = judge(trial.holdout, contender("v1", scores), Gate())
    assert verdict.reason in render("v1", manifest(trial.schema), verdict, np.zeros((2, 2)))


def test_a_field_s_name_stays_text_in_a_chart():
    chart = charts.field_pairs(["<b>$x$</b>", "地域"], np.array([[0, 0.5], [0.5, 0]]))
    assert ">&lt;b&gt;$x$&lt;/b&gt;</text>" in chart and ">地域</text>" in chart

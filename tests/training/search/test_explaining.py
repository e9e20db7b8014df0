"""`explain`, and what `status` and the gate's report say of a version."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

import clickgate
from clickgate.config.schema import TIME
from clickgate.feature_repo.store import FeastStore
from clickgate.registry import verdicts
from clickgate.workflows.workspace import Workspace
from tests.training.search.conftest import SETTINGS, planted_log

pytestmark = pytest.mark.integration
PLANTED, NOISE = {"site", "price", "shape", "colour"}, {"noise_id", "noise_flag", "noise_number"}


def test_planted_fields_rank_first_and_noise_last_and_could_go(trained, cli, monkeypatch):
    joined, join = [], FeastStore.join
    monkeypatch.setattr(FeastStore, "join", lambda *given: joined.append(given[1][TIME]) or join(*given))
    found = json.loads(cli("-C", trained, "explain", "--version", "v1", "--json").stdout)
    ranked = list(found["importance"])
    assert (ranked[0], set(ranked[:4]), set(ranked[4:])) == ("site", PLANTED, NOISE)
    assert set(found["could_go"]) == NOISE
    assert all(found["intervals"][name]["low"] > 0 for name in PLANTED)
    assert set(found["pairs"][0]["fields"]) == {"shape", "colour"}
    assert pl.concat(joined).max() < verdicts.latest(Workspace.open(trained).ledger, "v1").verdict.first_time


def test_a_row_s_contributions_add_up_to_its_logit_whatever_other_rows_come_with_it(trained, tmp_path, cli):
    rows = (
        planted_log(50, day=9)
        .drop("click")
        .with_columns(site=pl.Series(["0", "9", "unseen", None] * 13)[:50])
    )
    rows.write_csv(tmp_path / "all.csv")
    rows[1:2].write_csv(tmp_path / "one.csv")
    every, one = (
        clickgate.explain(trained, tmp_path / name, version="v1").rows for name in ("all.csv", "one.csv")
    )
    parts = every["contributions"].struct.unnest()
    scores = clickgate.load(trained, "v1").predict(rows)
    np.testing.assert_allclose(
        every["base"] + parts.sum_horizontal(), np.log(scores / (1 - scores)), atol=1e-5
    )
    assert parts["site"][0] < -1 and parts["site"][1] > 1 and parts["noise_flag"].abs().max() < 0.1
    assert one["contributions"][0] == pytest.approx(every["contributions"][1], abs=1e-5)
    assert (
        "--json has all 50 rows"
        in cli("-C", trained, "explain", tmp_path / "all.csv", "--version", "v1").stdout
    )


def test_the_gate_s_report_has_the_importance(trained):
    importance = verdicts.latest(Workspace.open(trained).ledger, "v1").verdict.importance
    assert set(list(importance)[:4]) == PLANTED
    assert f"{importance['site'].value:+.4f}" in clickgate.verdict(trained, "v1").report.read_text()


def test_status_shows_each_version_s_auc_and_what_changed(trained, tmp_path, cli):
    root = shutil.copytree(trained, tmp_path / "copy")
    edited = SETTINGS.replace("[price, noise_number]", "[price, cheap]") + "derived: {cheap: price < 1}\n"
    (root / "clickgate.yaml").write_text(edited)
    second = clickgate.train(root)
    table = clickgate.status(root).table
    assert table["auc"][1] == second.measures["challenger"].auc
    assert table["changed"].to_list() == ["", "columns.numeric: +cheap -noise_number; derived.cheap: added"]
    assert "+cheap -noise_number" in cli("-C", root, "status").stdout

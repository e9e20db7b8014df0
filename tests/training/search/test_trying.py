"""`try`: other settings against today's, on the same rows."""

import json

import polars as pl
import pytest

import clickgate
from clickgate.config.schema import TIME
from clickgate.feature_repo.store import FeastStore
from clickgate.training.data.split import choose_boundaries
from clickgate.workflows.workspace import Workspace
from tests.training.search.conftest import SETTINGS
from tests.workspaces import parts_of

CATEGORIES = ["site", "shape", "colour", "noise_id", "noise_flag"]


@pytest.mark.integration
def test_a_useful_field_gains_a_removed_one_loses_and_nothing_is_registered_or_read_of_the_holdout(
    root, cli, monkeypatch
):
    (root / "more.yaml").write_text(
        f"derived: {{flag: \"unlisted = '1'\"}}\ncolumns: {{categorical: {[*CATEGORIES, 'flag']}}}"
    )
    (root / "less.yaml").write_text("columns: {numeric: [noise_number]}")
    (root / "same.yaml").write_text("model: fwfm")
    joined, join = [], FeastStore.join
    monkeypatch.setattr(FeastStore, "join", lambda *given: joined.append(given[1][TIME]) or join(*given))

    done = cli("-C", root, "try", *(root / f"{name}.yaml" for name in ("more", "less", "same")), "--json")

    tried = json.loads(done.stdout)
    more, less, same = tried["trials"]
    assert more["gain"]["low"] > 0 > less["gain"]["high"]
    assert more["gain"]["value"] == pytest.approx(more["auc"] - tried["today"]["auc"])
    assert same["gain"] == {"value": 0, "low": 0, "high": 0}
    assert more["differs"] == {"derived.flag": "added", "columns.categorical": "+flag"}
    assert (less["differs"], same["differs"]) == ({"columns.numeric": "-price"}, {})
    assert more["weight_bytes"] > 0 and more["microseconds_per_row"] > 0
    assert pl.concat(joined).max() < choose_boundaries(*parts_of(Workspace.open(root))).holdout_from
    assert not clickgate.status(root).versions


@pytest.mark.integration
def test_from_python_it_takes_dictionaries_and_gives_a_frame(root):
    table = clickgate.try_settings(root, {"model": "fm-ftrl"}, dense=True).table
    assert table["model"].to_list() == ["fwfm", "fm-ftrl"]
    assert table["differs"][1] == "model: fwfm → fm-ftrl"
    assert table["low"][1] < table["gain"][1] < table["high"][1]


@pytest.mark.integration
def test_a_dense_trial_trains_every_neuron_whatever_pruning_would_take(root):
    wide = {"model": "deepfwfm", "training": {"hidden": [400], "epochs": 1}}
    tried = clickgate.try_settings(root, wide, wide | {"pruning": {"sparsity": {"D": 0}}}, dense=True)
    as_set, without_pruning = tried.trials
    assert (as_set.weight_bytes, as_set.auc) == (without_pruning.weight_bytes, without_pruning.auc)


@pytest.mark.integration
def test_where_the_gate_measures_by_user_a_field_that_only_tells_users_apart_gains_nothing(root, cli):
    text = SETTINGS.replace("model: fwfm", "model: lr").replace("margin: 0.005", "measure: grouped_auc")
    text = text.replace("id: id\n", "id: id\n  user: site\n").replace("[site, ", "[")
    (root / "clickgate.yaml").write_text(text)
    (root / "site.yaml").write_text(f"columns: {{categorical: {CATEGORIES}}}")

    tried = clickgate.try_settings(root, root / "site.yaml", dense=True)

    today, (trial,) = tried.today, tried.trials
    assert trial.auc > today.auc + 0.05 and trial.gain.high < 0.02
    assert trial.gain.value == pytest.approx(trial.grouped_auc - today.grouped_auc)
    assert "AUC by user" in cli("-C", root, "try", root / "site.yaml", "--dense").stdout


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ("split: {validation: 0.3}", "changes split.validation"),
        ("columns: {label: unlisted}", "changes columns.label"),
        ("trainig: {epochs: 1}", "did you mean 'training'"),
        (
            "derived: {x: ln(prise)}\ncolumns: {numeric: [x]}",
            "derived.x reads 'prise', which no stored row has",
        ),
        ("columns: {numeric: [id_text]}\nderived: {id_text: click}", "derived.id_text"),
        ("entities: {ad: {key: site, categorical: [brand]}}", "side table of ad is not stored"),
        ("", "must hold `key: value` settings"),
    ],
)
@pytest.mark.integration
def test_wrong_changes_are_refused_before_any_training(root, cli, changes, words):
    (root / "wrong.yaml").write_text(changes)
    done = cli("-C", root, "try", root / "wrong.yaml")
    assert (done.exit_code, "Trying" in done.stderr) == (2, False)
    assert words in done.stderr

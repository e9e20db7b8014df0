import json
from datetime import timedelta

import pytest

from clickgate.config.schema import TIME
from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY
from clickgate.registry import versions
from clickgate.storage import partitions
from clickgate.training.search.building import one_window_earlier
from tests import simulated
from tests.models.small import small_config


@pytest.fixture(scope="module")
def workspace(make_workspace):
    # On 1,200 validation rows, noise alone would decide whether a stage holds within the default tolerance.
    settings = small_config(pruning={"tolerance": 0.02}).model_dump(
        mode="json", include={"training", "pruning"}
    )
    workspace = make_workspace("demo", entities={}, **settings)
    rows = simulated.stored_rows(workspace.config.log_schema, 12_000).drop(TRUE_PROBABILITY)
    partitions.append(workspace.storage, partitions.LOG, rows)
    return workspace


@pytest.mark.integration
def test_compare_reports_each_model_draws_a_plot_and_registers_nothing(cli, workspace):
    result = cli("-C", workspace.root, "compare", "--model", "deepfwfm", "--model", "fm-ftrl", "--json")
    found = json.loads(result.stdout)

    assert [entry["model"] for entry in found["models"]] == ["deepfwfm", "fm-ftrl"]
    assert "D" in found["models"][0]["sparsity"]
    for entry in found["models"]:
        low, high = entry["auc_interval"]
        assert 0.5 < low < entry["measures"]["auc"] < high
        assert entry["measures"]["rows"] == found["rows"] == 1_200
        assert min(entry["weight_bytes"], entry["microseconds_per_row"]) > 0
    assert (workspace.root / "compare.png").read_bytes().startswith(b"\x89PNG")
    assert not versions.every(workspace.ledger)


@pytest.mark.integration
def test_the_table_has_a_line_for_each_model(cli, workspace, tmp_path):
    plot = tmp_path / "plot.svg"
    result = cli("-C", workspace.root, "compare", "--model", "lr", "--model", "fm", "--dense", "--plot", plot)
    header, *lines = result.stdout.splitlines()
    assert all(name in header for name in ("AUC", "interval", "log loss", "MB", "µs"))
    assert [line.split("  ")[0] for line in lines[:2]] == ["lr", "fm"]
    assert "<svg" in plot.read_text()


@pytest.mark.parametrize("arguments", [("--model", "forest"), ("--plot", "plot.txt")])
def test_a_wrong_option_is_bad_input(cli, workspace, arguments):
    result = cli("-C", workspace.root, "compare", *arguments)
    assert result.exit_code == 2
    assert arguments[1] in result.stderr


def test_compared_models_see_none_of_the_rows_that_judge_them(tmp_path):
    dataset = simulated.dataset(tmp_path / "data", small_config().log_schema, 12_000)
    earlier = one_window_earlier(dataset, tmp_path / "earlier")
    train, validation = (earlier.scan(part).collect()[TIME] for part in ("train", "validation"))
    judged = dataset.scan("validation").collect()[TIME]
    assert min(validation.min() - train.max(), judged.min() - validation.max()) > timedelta(0)

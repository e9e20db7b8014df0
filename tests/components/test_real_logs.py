"""The presets on the real samples, with default settings."""

import json

import pytest

pytestmark = pytest.mark.integration


def run(cli, root, *arguments):
    done = cli("-C", root, *arguments, "--json")
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def test_criteo_ends_with_a_fully_pruned_champion_level_with_its_parent(cli, tmp_path, shared_data):
    run(cli, tmp_path, "init", tmp_path, "--preset", "criteo")
    result = run(cli, tmp_path, "run", shared_data / "criteo" / "train.tsv.gz")

    assert result["champion"] == "v1"
    assert result["sparsity"] == pytest.approx({"D": 0.99, "R": 0.95, "F": 0.4}, abs=0.001)
    pruned, dense = (result["measures"][role]["auc"] for role in ("challenger", "parent"))
    assert pruned >= max(0.745, dense - 0.002)
    assert 0 < result["facts"]["alive_neurons"] < 1_200
    assert 0.5 < result["facts"]["auc_without_mlp"] < 1


@pytest.mark.slow
def test_kuairand_with_its_side_tables_passes(cli, tmp_path, shared_data):
    folder = shared_data / "kuairand"
    run(cli, tmp_path, "init", tmp_path, "--preset", "kuairand")
    run(cli, tmp_path, "ingest", folder / "users.csv.gz", "--entity", "user")
    run(cli, tmp_path, "ingest", folder / "videos.csv.gz", "--entity", "video")
    result = run(cli, tmp_path, "run", folder / "log.csv.gz")

    assert (result["rows"], result["champion"]) == (185_061, "v1")
    assert result["measures"]["challenger"]["auc"] >= 0.71


@pytest.mark.slow
def test_avazu_runs(cli, tmp_path, shared_data):
    run(cli, tmp_path, "init", tmp_path, "--preset", "avazu")
    assert run(cli, tmp_path, "run", shared_data / "avazu" / "train.csv.gz")["champion"] == "v1"

"""The paper's experiments, on a small file in Criteo's own format."""

import json
import sys

import polars as pl
import pytest

from benchmarks import paper
from benchmarks.inputs import shaped_logs
from benchmarks.inputs.paper_data import whole_file
from clickgate.config.schema import LABEL


@pytest.fixture(scope="module")
def criteo_file(tmp_path_factory):
    path, shape = tmp_path_factory.mktemp("criteo") / "train.txt", shaped_logs.CRITEO
    rows = shaped_logs.rows(shape, 5_000).with_columns(
        pl.col(LABEL, *shape.schema.columns.numeric).cast(pl.Int64)
    )
    rows.select(LABEL, *(field.name for field in shape.schema.fields)).write_csv(
        path, separator="\t", include_header=False
    )
    return path


def test_a_whole_file_is_split_at_random_and_no_row_is_lost(criteo_file, tmp_path):
    data = whole_file("criteo", criteo_file, tmp_path)
    assert data.dataset.summary.train_rows + data.dataset.summary.validation_rows + len(data.test) == 5_000
    assert len(data.test) == pytest.approx(500, abs=70)
    assert (data.config.training.method, data.config.encoding.numbers) == ("paper", "log_squared")


@pytest.mark.integration
def test_an_experiment_runs_on_a_whole_file(criteo_file, tmp_path, monkeypatch, capsys):
    arguments = [
        "--file",
        str(criteo_file),
        "--only",
        "thresholds",
        "--plot",
        str(tmp_path / "a.png"),
        "--json",
    ]
    monkeypatch.setattr(sys, "argv", ["paper", *arguments])
    paper.main()
    first, second = json.loads(capsys.readouterr().out)["thresholds"].values()
    assert second["lead"] == pytest.approx(second["auc"] - first["auc"])
    assert second["plus_or_minus"] > first["plus_or_minus"] == 0
    assert (tmp_path / "a.png").exists()

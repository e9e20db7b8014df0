"""`monitor FILE`, on the real Criteo sample."""

import json
from pathlib import Path

import polars as pl
import pytest

from clickgate.config.values import MICROSECOND
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.storing import ingest
from clickgate.storage import partitions
from clickgate.training.data.split import rows_between
from tests.health.world import add_version, deploy

pytestmark = pytest.mark.integration
TRAINED_ON = 80_000


@pytest.fixture(scope="module")
def monitor(shared_data, make_workspace, cli, tmp_path_factory):
    """`monitor(change)` reports on the sample's later rows, against a model of its earlier ones."""
    workspace, folder = make_workspace("criteo"), tmp_path_factory.mktemp("criteo")
    names, schema = list(workspace.config.source.header), workspace.config.log_schema
    raw = pl.read_csv(
        shared_data / "criteo/train.tsv.gz",
        separator="\t",
        has_header=False,
        new_columns=names,
        infer_schema=False,
    )
    raw.head(TRAINED_ON).write_csv(folder / "early.tsv", separator="\t", include_header=False)
    ingest(workspace.storage, workspace.config, [str(folder / "early.tsv")])
    stored = partitions.stored(workspace.ledger, partitions.LOG)
    rows = rows_between(
        workspace.storage,
        workspace.config,
        stored,
        schema,
        stored[0].first_time,
        stored[-1].last_time + MICROSECOND,
    )
    deploy(
        workspace,
        champion=add_version(workspace, FeastStore(workspace.storage, workspace.config).join(rows, schema)),
    )

    def monitor(*changes):
        raw[TRAINED_ON:].with_columns(changes).write_csv(
            folder / "late.tsv", separator="\t", include_header=False
        )
        result = cli("-C", workspace.root, "monitor", folder / "late.tsv", "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return monitor


def test_later_rows_raise_no_drift(monitor):
    found = monitor()
    assert (found["drifted"], found["alerts"]) == ([], [])
    assert found["reading"]["quality"]["auc"] > 0.72
    assert "Nothing is out of line" in Path(found["report"]).read_text()


@pytest.mark.parametrize("name", ["I5", "I12"])
def test_a_changed_unit_names_that_column_and_no_other(monitor, name):
    assert monitor(pl.col(name).cast(pl.Int64) * 1_000)["drifted"] == [name]


@pytest.mark.parametrize("name", ["C3", "C7"], ids=["long-tailed", "an entity's key"])
def test_rekeyed_ids_name_that_column_and_no_other(monitor, name):
    assert monitor(pl.col(name) + "x")["drifted"] == [name]


def test_without_a_champion_the_message_names_the_way_out(make_workspace, cli, tmp_path):
    (tmp_path / "log.csv").write_text("click\n1\n")
    result = cli("-C", make_workspace().root, "monitor", tmp_path / "log.csv")
    assert result.exit_code == 2
    assert "no version was named. Promote a version." in result.stderr

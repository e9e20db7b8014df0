"""`doctor` names what is missing or unreachable."""

import json
import socket
from importlib import metadata

import pytest

from clickgate.registry import versions
from clickgate.storage.manifest import MODEL_FILE
from tests.ingestion.files import as_csv, deliver, impressions, new_workspace
from tests.registry.ledgers import add_version, promote


def examine(cli, *arguments):
    result = cli(*arguments, "doctor", "--json")
    findings = json.loads(result.stdout)["findings"]
    return result.exit_code, {f["subject"]: f["detail"] for f in findings if f["status"] != "ok"}


@pytest.fixture
def closed_port():
    """Ours for the length of the test, and not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_a_healthy_workspace_passes_until_its_champion_is_damaged(tmp_path, cli):
    workspace = new_workspace(tmp_path)
    promote(workspace, add_version(workspace))
    assert examine(cli, "-C", tmp_path) == (0, {})
    workspace.files.write(f"{versions.get(workspace.ledger, 'v1').folder}/{MODEL_FILE}", b"other")
    status, problems = examine(cli, "-C", tmp_path)
    assert (status, list(problems)) == (1, ["served versions"])
    assert "checksum" in problems["served versions"]


def test_unreachable_stores_are_named_without_their_passwords(tmp_path, cli, closed_port):
    stores = {"online": f"redis://:secret@127.0.0.1:{closed_port}", "airflow": "${CLICKGATE_UNSET}"}
    new_workspace(tmp_path, stores=stores, kubeflow={"host": f"http://127.0.0.1:{closed_port}"})
    (tmp_path / "incoming").rmdir()
    status, problems = examine(cli, "-C", tmp_path)
    assert (status, set(problems)) == (
        1,
        {"stores.online", "stores.airflow", "kubeflow.host", "source.folder"},
    )
    assert "CLICKGATE_UNSET" in problems["stores.airflow"]
    assert "secret" not in str(problems)


def test_a_wrong_setting_is_a_finding(tmp_path, cli):
    (tmp_path / "clickgate.yaml").write_text("columns: {label: y, numeric: [x]}\nsource: {time_zone: Mars}")
    status, problems = examine(cli, "-C", tmp_path)
    assert status == 1
    assert "source.time_zone" in problems["clickgate.yaml"]


def test_outside_a_workspace_an_absent_package_names_its_extra(tmp_path, cli, monkeypatch):
    installed = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: installed("no-such" if name == "torch" else name))
    monkeypatch.chdir(tmp_path)
    status, problems = examine(cli)
    assert (status, set(problems)) == (0, {"torch", "clickgate.yaml"})
    assert "clickgate[all]" in problems["torch"]


def test_a_field_that_no_stored_row_has_is_named(tmp_path, cli, without_checks):
    workspace = new_workspace(tmp_path, entities={"user": {"key": "user_id", "categorical": ["plan"]}})
    deliver(workspace, as_csv([row | {"device": "phone"} for row in impressions(9)]))
    deliver(workspace, as_csv(impressions(9, first=9)))
    assert "side table user has a value of plan" in examine(cli, "-C", tmp_path)[1]["stored fields"]
    deliver(workspace, "user_id,plan\n001,free\n", entity="user")
    assert examine(cli, "-C", tmp_path) == (0, {})
    settings = tmp_path / "clickgate.yaml"
    settings.write_text(settings.read_text().replace("- city", "- city\n  - device\n  - devise"))
    status, problems = examine(cli, "-C", tmp_path)
    assert status == 1
    assert problems["stored fields"].startswith("No stored row has a value of devise.")


@pytest.mark.parametrize(
    ("setting", "columns", "more"),
    [
        *((f"columns.{role}", f"{role}: w", "") for role in ("weight", "time", "id", "impressions")),
        ("clicks.time", "", "clicks: {time: w}"),
        ("entities.ad.time", "", "entities: {ad: {key: ad, time: w, numeric: [bid]}}"),
        ("columns.weight", "weight: bid", "entities: {ad: {key: ad, numeric: [bid]}}"),
        ("columns.weight", "weight: ad_clicks", "entities: {ad: {key: ad, counts: {}}}"),
    ],
)
def test_a_setting_that_must_name_a_column_of_the_files_cannot_be_computed(
    tmp_path, cli, setting, columns, more
):
    text = f"derived: {{w: x * 2}}\ncolumns: {{label: y, numeric: [x], {columns}}}\n{more}"
    (tmp_path / "clickgate.yaml").write_text(text)
    problem = examine(cli, "-C", tmp_path)[1]["clickgate.yaml"]
    assert f"{setting}: " in problem
    assert "must be a column of the delivered files" in problem

import json
import subprocess
import sys

import pytest

import clickgate

HEAVY = {"airflow", "bentoml", "evidently", "feast", "great_expectations", "kfp", "numba", "pandas", "torch"}


@pytest.mark.parametrize("arguments", [["--help"], ["status"]])
def test_help_and_status_import_no_heavy_tool(make_workspace, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "clickgate", *arguments]
    done = subprocess.run(command, cwd=make_workspace().root, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & HEAVY


def test_outside_a_workspace_the_error_says_how_to_make_one(cli, tmp_path):
    result = cli("-C", tmp_path, "status", "--json")
    assert result.exit_code == 2
    assert "clickgate init" in result.stderr
    assert "clickgate init" in json.loads(result.stdout)["error"]


def test_the_public_api_keeps_every_name_that_it_has_offered():
    offered = {
        "ClickgateError",
        "InputError",
        "RefusedError",
        "Model",
        "load",
        "airflow_dags",
        "airflow_plugin",
    }
    assert offered <= set(clickgate.__all__)
    assert all(hasattr(clickgate, name) for name in clickgate.__all__)

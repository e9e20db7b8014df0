import json
import subprocess
import sys

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from clickgate.cli.app import app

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


def test_a_full_or_damaged_ledger_gets_a_message_and_no_traceback(make_workspace, cli):
    workspace = make_workspace()
    assert cli("-C", workspace.root, "status").exit_code == 0

    def no_more_pages(connection, _):
        connection.execute("PRAGMA max_page_count = 1")

    sa.event.listen(sa.Engine, "connect", no_more_pages)
    try:
        full = cli("-C", workspace.root, "freeze", "--reason", "long " * 20_000)
    finally:
        sa.event.remove(sa.Engine, "connect", no_more_pages)
    assert (full.exit_code, "The disk is full" in full.stderr) == (1, True)

    other = make_workspace()
    (other.storage.state("ledger") / "ledger.db").write_bytes(b"not a database" * 100)
    damaged = cli("-C", other.root, "status")
    assert (damaged.exit_code, "file is not a database" in damaged.stderr) == (1, True)


def test_a_shell_completes_commands_and_their_flags():
    def completed(line):
        asking = {
            "COMP_WORDS": line,
            "COMP_CWORD": str(line.count(" ")),
            "_CLICKGATE_COMPLETE": "complete_bash",
        }
        return CliRunner().invoke(app, prog_name="clickgate", env=asking).stdout.split()

    assert completed("clickgate prom") == ["promote"]
    assert completed("clickgate promote --can") == ["--canary"]

"""The tutorial's commands, as they stand in the manual."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import clickgate
from clickgate.runtime.children import child, free_port

pytestmark = pytest.mark.integration

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")


def run(language, interpreter, folder):
    script = "\n".join(re.findall(rf"^```{language}\n(.*?)^```", TUTORIAL, re.DOTALL | re.MULTILINE))
    script = re.sub(r"\b3000\b", str(free_port()), script)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    with child([*interpreter, script], environment=path, folder=folder, stdout=subprocess.PIPE) as process:
        assert process.wait(1_200) == 0
        return process.stdout.read()


def test_the_tutorial_ends_with_a_served_model_and_a_second_version(tmp_path):
    printed = run("sh", ["bash", "-euc"], tmp_path)

    assert "Champion: v1" in printed
    assert len((tmp_path / "scores.txt").read_text().split()) == 10_000
    ranking, _ = json.JSONDecoder().raw_decode(printed, printed.index('{"candidates"'))
    assert (ranking["version"], ranking["degraded"]) == ("v1", False)
    assert {ranked["impression_id"] for ranked in ranking["candidates"]} == {f"page-1-{n}" for n in range(3)}

    printed = run("python", [sys.executable, "-c"], tmp_path)

    second = clickgate.verdict(tmp_path / "ads", "v2")
    assert (second.model, second.compared_with) == ("fwfm", "v1")
    assert f"Champion: {'v2' if second.verdict == 'pass' else 'v1'}" in printed

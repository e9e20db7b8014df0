"""The tutorial's commands, as they stand in the manual."""

import json
import sys

import pytest

import clickgate
from tests.manual import run

pytestmark = pytest.mark.integration


def test_the_tutorial_ends_with_a_served_model_and_a_second_version(tmp_path):
    printed = run("tutorial.md", "sh", ["bash", "-euc"], tmp_path)

    assert "Champion: v1" in printed
    assert len((tmp_path / "scores.txt").read_text().split()) == 10_000
    ranking, _ = json.JSONDecoder().raw_decode(printed, printed.index('{"candidates"'))
    assert (ranking["version"], ranking["degraded"]) == ("v1", False)
    assert {ranked["impression_id"] for ranked in ranking["candidates"]} == {f"page-1-{n}" for n in range(3)}

    printed = run("tutorial.md", "python", [sys.executable, "-c"], tmp_path)

    second = clickgate.verdict(tmp_path / "ads", "v2")
    assert (second.model, second.compared_with) == ("fwfm", "v1")
    assert f"Champion: {'v2' if second.verdict == 'pass' else 'v1'}" in printed

"""The guide from KuaiRand's files to a served blend, as it stands in the manual."""

import json

import pytest

import clickgate
from tests.manual import run

pytestmark = pytest.mark.slow


def test_the_guide_ends_with_a_served_blend(shared_data, tmp_path):
    for name in ("log", "users", "videos"):
        (tmp_path / f"{name}.csv.gz").symlink_to(shared_data / "kuairand" / f"{name}.csv.gz")

    printed = run("guides/objectives.md", "sh", ["bash", "-euc"], tmp_path)

    judged = clickgate.verdict(tmp_path / "feed", "v1")
    assert (judged.verdict, list(judged.sparsity)) == ("pass", ["D", "R", "F"])
    assert [one.value("challenger") > 0.73 for one in judged.objectives.values()] == [True] * 3
    ranking, _ = json.JSONDecoder().raw_decode(printed, printed.index('{"candidates"'))
    blends = [
        own["is_click"] + 2 * own["long_view"] + 10 * own["is_like"]
        for own in (one["objectives"] for one in ranking["candidates"])
    ]
    assert [one["value"] for one in ranking["candidates"]] == pytest.approx(sorted(blends, reverse=True))
    assert (len(set(blends)), ranking["degraded"]) == (3, False)

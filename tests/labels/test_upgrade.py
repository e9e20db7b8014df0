"""Windows that were closed when there were two joins are corrected like any other, and not stored twice."""

import tarfile
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace
from tests.labels.record_served import HOUR, START, impressions, is_delivered
from tests.labels.world import close, labels, send


@pytest.mark.integration
def test_late_clicks_correct_the_served_and_the_delivered_rows_that_a_release_stored(tmp_path, unchecked):
    with tarfile.open(Path(__file__).parents[1] / "release/e266d6c/served.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    workspace = Workspace.open(tmp_path / "workspace")
    world, before = SimpleNamespace(workspace=workspace), labels(workspace)
    first_hour = partitions.of_batch(workspace.ledger, "served-20260301T010000")
    assert (before["served-605"], before["filed-605"], "served-1500" in before) == (0, 0, False)

    assert close(world, at=START + 4 * HOUR) == []
    assert labels(workspace).items() <= before.items()
    every = pl.concat([impressions("served-"), impressions("filed-")])
    late = every.filter("clicked", ~is_delivered()).select(impression_id="_id", time="_time", clicked=1)
    end = pl.DataFrame([("none", START + 4 * HOUR, 0)], late.schema, orient="row")
    send(workspace, pl.concat([late, end]))

    assert labels(workspace) == dict(every["_id", "clicked"].rows()) | {"twice": 0}
    assert set(first_hour) <= set(partitions.stored(workspace.ledger, partitions.LOG))
    assert workspace.files.find("feedback") == []

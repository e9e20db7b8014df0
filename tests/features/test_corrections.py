"""The commands that correct the stored log also correct its counts, offline and online."""

from datetime import timedelta

import polars as pl
import pytest

from clickgate.feature_repo.store import FeastStore
from clickgate.features.views import views
from clickgate.ingestion.sources.simulator import START
from clickgate.workflows import batches, ingesting
from clickgate.workflows.workspace import Workspace

pytestmark = pytest.mark.integration

SETTINGS = """
clock: simulated
columns: {label: click, time: time, id: id, categorical: [ad]}
entities: {ad: {key: ad, counts: {window: 1d}}}
"""


def clicks(root):
    """Each ad's, which must be the same offline and online. Nothing is published here."""
    workspace = Workspace.open(root)
    store, schema, ads = (
        FeastStore(workspace.storage, workspace.config, publishes=False),
        workspace.config.log_schema,
        ["a", "b"],
    )
    online = [entry[2] for entry in store.latest(views(schema)[0], ads)]
    assert store.join(pl.DataFrame({"ad": ads}), schema)["ad_clicks"].to_list() == online
    return online


def test_counts_follow_a_removed_batch_and_a_changed_label(tmp_path):
    workspace = Workspace.create(tmp_path, SETTINGS)
    workspace.storage.set_clock(START + timedelta(hours=3))
    for name, ads in (("good", "a"), ("wrong", "ab")):
        rows = [
            {"id": f"{name}{ad}{n}", "time": START + timedelta(minutes=n), "ad": ad}
            | {"click": int(n < 4), "sale": int(n < 1)}
            for ad in ads
            for n in range(20)
        ]
        pl.DataFrame(rows).write_csv(tmp_path / "incoming" / f"{name}.csv")
    _, wrong = ingesting.ingest(workspace).batches
    assert clicks(tmp_path) == [8, 4]

    batches.remove(workspace, wrong.id, reason="test traffic")
    assert clicks(tmp_path) == [4, None]

    (tmp_path / "clickgate.yaml").write_text(SETTINGS.replace("label: click", "label: sale"))
    batches.redefine_stored(Workspace.open(tmp_path))
    assert clicks(tmp_path) == [1, None]

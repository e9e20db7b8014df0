"""Overview shows the update that is served, Kafka's lag, and what fails."""

import pytest
from starlette.testclient import TestClient

from benchmarks.servers import kafka
from clickgate.health import following
from clickgate.workflows import undoing
from clickgate.workflows.ingesting import ingest
from tests.dags.prepared import MARKUP
from tests.dags.test_pages import plugin, text_of  # noqa: F401
from tests.workflows.following.world import World

pytestmark = pytest.mark.integration


def test_overview_shows_the_line_and_offers_to_drop_its_updates(make_workspace, plugin):  # noqa: F811
    with kafka.running(shown=1) as cluster:
        source = {"kafka": {"servers": cluster.servers, "impressions": "shown"}}
        world = World.with_a_champion(make_workspace, "fm-ftrl", source=source)
        ingest(workspace := world.workspace)
    world.go_on(3)
    following.report(workspace.storage, world.jobs.note, [f"Reading Kafka fails: {MARKUP}"])
    page = TestClient(plugin(workspace), base_url="http://test/clickgate/demo/").get("overview").text
    assert MARKUP not in page
    for text in (
        f"Update of v1 {world.update.number}",
        "Lag of shown 0",
        "Reading Kafka fails",
        "Drop the updates",
    ):
        assert text in text_of(page)
    assert undoing.undo(workspace, "updates", "v1").frozen
    assert world.update is None

"""Positions that `/feedback` reports reach the rows of the log, whenever they arrive."""

from datetime import timedelta

import pytest

from clickgate.config.schema import ID, LABEL
from clickgate.ingestion.sources.simulator import START
from clickgate.labels.closing import label_due
from clickgate.labels.fresh import FreshTraffic
from clickgate.labels.served import outcomes, traffic
from clickgate.storage import partitions
from tests.serving import rig
from tests.simulated import as_stored

pytestmark = pytest.mark.integration


@pytest.fixture(params=["placement", "scroll_depth"], ids=["categorical", "numeric"])
def workspace(request, make_workspace):
    workspace = make_workspace("demo", entities={}, clock="simulated", columns={"position": request.param})
    workspace.storage.set_clock(START)
    rig.add_version(workspace, as_stored(rig.raw_rows(300), workspace.config.log_schema))
    rig.deploy(workspace, champion="v1")
    return workspace


def test_a_reported_position_replaces_the_requests_and_a_late_one_corrects_the_log(workspace):
    storage, config, name = workspace.storage, workspace.config, workspace.config.columns.position

    def positions(rows):
        return [cell and int(cell) for cell in rows.sort(ID)[name]]

    with rig.serving(workspace) as client:
        candidates = [{"impression_id": id_, "ad_id": "ad-1"} for id_ in "abcde"]
        client.post("/rank", json={"candidates": [*candidates[:4], candidates[4] | {name: 9}]})
        client.post("/feedback", json={"shown": ["a", "b"], "positions": [1, "2"]}).raise_for_status()
        reply = client.post("/feedback", json={"shown": ["d", "e"], "clicked": ["b"], "positions": {"c": 3}})
        assert reply.json() == {"shown": 3, "clicked": 1}
        client.server.log.flush()
        storage.set_clock(START + timedelta(hours=3))
        fields, served = config.log_schema.log_fields, traffic.read(storage, config, START)
        fresh = FreshTraffic(storage, config, config.log_schema).labelled(START - timedelta(1), None, fields)
        outcomes.label(served)
        watched = served.with_features(
            served.sample(served.streams, 9, labelled=True), config.log_schema, fields
        )
        label_due(storage, config, storage.now())
        for rows in (fresh, watched, rig.stored(workspace, partitions.LOG)):
            assert positions(rows) == [1, 2, 3, None, 9]

        client.post("/feedback", json={"positions": {"a": 7, "d": 4, "e": 5}}).raise_for_status()
        label_due(storage, config, storage.now())
    log = rig.stored(workspace, partitions.LOG).sort(ID)
    assert (positions(log), log[LABEL].to_list()) == (
        [7, 2, 3, 4, 5],
        [0, 1, 0, 0, 0],
    )


def test_positions_that_do_not_fit_are_refused_and_nothing_is_stored(workspace):
    wrong = [{"shown": ["a", "b"], "positions": [1]}, {"positions": {"": 1}}, {"positions": {"a": "x" * 101}}]
    wrong += [{"positions": {"a": "top"}}] * (workspace.config.columns.position == "scroll_depth")
    with rig.serving(workspace) as client:
        for reply in (client.post("/feedback", json=body) for body in wrong):
            assert (reply.status_code, reply.json()["field"][:9]) == (400, "positions")
    assert not partitions.stored(workspace.ledger, partitions.FEEDBACK)

"""Following the ledger: swaps, damaged versions, canaries and shadows."""

import numpy as np
import pytest
from prometheus_client import REGISTRY

from clickgate.config.loading import override
from clickgate.registry import versions
from clickgate.storage.manifest import MODEL_FILE
from tests.serving import rig


def version_for(client, row):
    return client.post("/predict", json={"rows": [row]}).json()["version"]


def damage(workspace, name):
    path = workspace.files.local(f"{versions.get(workspace.ledger, name).folder}/{MODEL_FILE}")
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


def test_a_damaged_version_is_refused_and_the_old_one_serves_even_after_a_restart(make_plain):
    plain = make_plain()
    workspace = plain.workspace
    damage(workspace, rig.add_version(workspace, plain.rows, seed=2)[0])
    refused = REGISTRY.get_sample_value("clickgate_refused_versions_total", {"version": "v2"}) or 0
    with rig.serving(workspace) as client:
        rig.deploy(workspace, champion="v2", previous=("v1",))
        client.server.follower.poll()
        assert version_for(client, {}) == "v1"
    assert REGISTRY.get_sample_value("clickgate_refused_versions_total", {"version": "v2"}) > refused
    with rig.serving(workspace) as client:
        assert version_for(client, {}) == "v1"
        rig.deploy(workspace, champion=rig.add_version(workspace, plain.rows, seed=3)[0])
        rig.eventually(lambda: version_for(client, {}) == "v3")


@pytest.mark.integration
def test_a_canary_takes_its_share_of_users_and_keeps_them_across_servers_and_as_it_grows(make_plain):
    plain = make_plain()
    workspace = plain.workspace
    name, canary = rig.add_version(workspace, plain.rows, seed=2)

    def users_of_canary(share, price):
        rig.deploy(workspace, canary=name, canary_share=share)
        with rig.serving(workspace) as client:
            return {
                user for user in range(400) if version_for(client, {"user_id": user, "price": price}) == name
            }

    few, again, more = users_of_canary(0.2, 1), users_of_canary(0.2, 2), users_of_canary(0.5, 1)
    assert few == again < more
    assert (len(few) / 400, len(more) / 400) == pytest.approx((0.2, 0.5), abs=0.07)
    logged = rig.stored(workspace).filter(_role="canary")
    assert (logged.height, set(logged["_version"])) == (2 * len(few) + len(more), {name})
    assert logged["_unit"].equals(logged["user_id"])
    np.testing.assert_allclose(logged["_score"], canary.score(logged), atol=1e-6)


def test_a_shadow_with_other_columns_is_logged_under_the_same_ids_and_never_answers(make_plain):
    plain = make_plain()
    workspace = plain.workspace
    schema = override(workspace.config, {"columns": {"numeric": ["price", "true_probability"]}}).log_schema
    name, shadow = rig.add_version(workspace, plain.rows, seed=2, schema=schema)
    rig.deploy(workspace, shadow=name)
    with rig.serving(workspace) as client:
        reply = client.post("/rank", json={"candidates": rig.as_json(plain.raw.head(20)), "top_k": 5}).json()
        assert (
            version_for(client, {"price": 1, "true_probability": "what only the shadow would refuse"}) == "v1"
        )
    assert reply["version"] == "v1"
    logged = rig.stored(workspace).filter(_role="shadow")
    assert logged["_id"].to_list() == [c["impression_id"] for c in reply["candidates"]]
    returned = plain.rows[[c["index"] for c in reply["candidates"]]]
    np.testing.assert_allclose(logged["_score"], shadow.score(returned), atol=1e-6)

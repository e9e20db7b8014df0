"""A history through the whole loop, from `init` to the native library, at default training settings."""

import json
import shutil
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import clickgate
from clickgate.config.schema import TIME
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.sources.simulator import START
from clickgate.models import weights
from clickgate.objectives.metrics import auc
from clickgate.registry import verdicts, versions
from clickgate.scoring.engines import onnx_session
from clickgate.scoring.onnx.description import Description, feeds
from clickgate.storage import partitions
from clickgate.storage.manifest import PRUNED_WEIGHTS_FILE
from clickgate.workflows import replaying
from clickgate.workflows.workspace import Workspace
from tests.serving import rig
from tests.workflows.test_native_export import export, scored

pytestmark = pytest.mark.integration

ITEMS, GROUPS, USERS = 60, 20, 300
PAST = pl.DataFrame(
    {
        "user_id": [f"u{number}" for number in range(USERS)],
        "liked": [
            ",".join(f"i{item}" for item in np.random.default_rng(n).choice(ITEMS, 4)) for n in range(USERS)
        ],
    }
)


def impressions(rows, seed=0):
    """A click is likely where one of up to eight `viewed` items is in the group of the row's own."""
    random = np.random.default_rng(seed)
    item, viewed = random.integers(ITEMS, size=rows), random.integers(ITEMS, size=(rows, 8))
    lengths = random.integers(9, size=rows)
    is_related = ((viewed % GROUPS == item[:, None] % GROUPS) & (np.arange(8) < lengths[:, None])).any(axis=1)
    truth = np.where(is_related, 0.6, 0.1)
    return pl.DataFrame(
        {
            "time": [START + timedelta(seconds=seed * 200_000 + 5 * number) for number in range(rows)],
            "user_id": [f"u{number}" for number in random.integers(USERS, size=rows)],
            "item_id": [f"i{number}" for number in item],
            "viewed": [
                ",".join(f"i{one}" for one in own[:n]) for own, n in zip(viewed, lengths, strict=True)
            ],
            "click": (random.random(rows) < truth).astype(int),
        }
    ), truth


def filled_from(folder):
    """A workspace that `init` makes of the folder's log.csv and past.csv, with both ingested."""
    log, past = folder / "log.csv", folder / "past.csv"
    root = clickgate.init(folder / "ws", source=log, entities={"user": past}).workspace
    clickgate.ingest(root, past, entity="user")
    clickgate.ingest(root, log)
    return root


def trained(root):
    workspace = Workspace.open(root)
    name = replaying.train_in_process(workspace, FeastStore(workspace.storage, workspace.config))
    return name, replaying.promote_if_passed(workspace, name)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("histories")
    impressions(40_000)[0].write_csv(folder / "log.csv")
    PAST.write_csv(folder / "past.csv")
    root = filled_from(folder)
    assert trained(root) == ("v1", True)
    rows, truth = impressions(3_000, seed=1)
    too_long = ",".join(["never seen", *(f"i{number}" for number in range(30)), "new"])
    hard = rows.head(200).drop("time", "click").with_columns(rows["viewed"].head(200).scatter(0, too_long))
    hard.write_csv(root / "hard.csv")
    scores = clickgate.predict(root, root / "hard.csv").scores
    return SimpleNamespace(root=root, rows=rows, truth=truth, hard=hard, scores=np.array(scores))


def test_init_finds_the_histories_and_the_pruned_model_learns_which_item_is_related(first):
    workspace = Workspace.open(first.root)
    assert workspace.config.log_schema.histories == {"viewed": "item_id", "liked": "item_id"}
    first.rows.write_csv(first.root / "later.csv")
    scores = clickgate.predict(first.root, first.root / "later.csv").scores
    assert auc(first.rows["click"], scores) - 0.5 > 0.9 * (auc(first.rows["click"], first.truth) - 0.5)
    assert versions.get(workspace.ledger, "v1").manifest.sparsity
    assert {field[0] for field in clickgate.explain(first.root).fields.head(2).iter_rows()} == {
        "viewed",
        "item_id",
    }


def test_training_the_service_onnx_and_the_native_library_agree_with_predict(first, native_library, tmp_path):
    workspace = Workspace.open(first.root)
    (tmp_path / "weights").write_bytes(
        versions.read_file(workspace.files, versions.get(workspace.ledger, "v1"), PRUNED_WEIGHTS_FILE)
    )
    with rig.serving(workspace) as client:
        served = client.post("/predict", json={"rows": first.hard.to_dicts()}).json()["scores"]
        context, items = first.hard.drop("item_id").row(0, named=True), first.hard["item_id"].head(70)
        candidates = [{"item_id": item} for item in items]
        ranked = client.post("/rank", json={"context": context, "candidates": candidates}).json()[
            "candidates"
        ]
        alone = client.post("/predict", json={"rows": [context | one for one in candidates]}).json()["scores"]
        client.server.log.flush()
    np.testing.assert_allclose(served, first.scores, atol=1e-5)
    np.testing.assert_allclose(
        [one["score"] for one in ranked], [alone[one["index"]] for one in ranked], atol=1e-5
    )
    joined = rig.stored(workspace).head(200)
    np.testing.assert_allclose(weights.load(tmp_path / "weights").score(joined), first.scores, atol=1e-5)
    native, _ = scored(export(first.root, native_library) / "score", first.hard)
    np.testing.assert_allclose(native, first.scores, atol=1e-5)
    clickgate.export(first.root, "v1", tmp_path / "model.onnx")
    described = Description.model_validate(json.loads((tmp_path / "model.onnx.json").read_bytes()))
    session = onnx_session((tmp_path / "model.onnx").read_bytes())
    np.testing.assert_allclose(
        session.run(None, feeds(described.inputs, joined.to_dicts()))[0], served, atol=1e-5
    )


def test_the_next_day_continues_the_champion_with_new_items_and_longer_lists(first, tmp_path):
    root = shutil.copytree(first.root, tmp_path / "workspace")
    rows = impressions(8_000, seed=1)[0].with_columns(
        pl.col("item_id").str.replace("^i7$", "fresh"),
        "i1,i2," + pl.col("viewed").str.replace_all(r"\bi7\b", "fresh"),
    )
    rows.rename({"literal": "longer"}).with_columns(viewed="longer").drop("longer").write_csv(
        root / "next.csv"
    )
    clickgate.ingest(root, root / "next.csv")
    name, _ = trained(root)
    workspace = Workspace.open(root)
    version = versions.get(workspace.ledger, name)
    model = versions.load_model(workspace.files, version)
    assert version.manifest.lineage.continued
    assert model.unknown_counts(pl.DataFrame({"viewed": [["fresh"], ["other"]]}))["viewed"] == 1


def test_an_erased_item_leaves_the_histories_of_the_log_the_side_table_and_the_service(first, tmp_path):
    root = shutil.copytree(first.root, tmp_path / "workspace")
    clickgate.erase(root, "item_id", "i7", reason="withdrawn")
    workspace, user = Workspace.open(root), PAST.filter(pl.col("liked").str.contains(r"\bi7,")).row(0)
    with rig.serving(workspace) as client:
        client.post("/predict", json={"rows": [{"user_id": user[0], "item_id": "i1", "viewed": "i7,i8"}]})
        client.server.log.flush()
    last = rig.stored(workspace).sort(TIME).row(-1, named=True)
    assert (last["viewed"], last["liked"]) == (["i8"], [one for one in user[1].split(",") if one != "i7"])
    for kind, name in ((partitions.LOG, "viewed"), (partitions.side_table("user"), "liked")):
        values = rig.stored(workspace, kind)[name].explode()
        assert ("i7" in values, "i8" in values) == (False, True)


def test_a_history_that_was_exported_after_the_clicks_is_held(tmp_path):
    rows = (
        impressions(6_000)[0]
        .drop("viewed")
        .with_columns(item_id="i" + (pl.int_range(6_000) * 7 % 1_009).cast(str))
    )
    rows.write_csv(tmp_path / "log.csv")
    rows.filter(click=1).group_by("user_id").agg(liked=pl.col("item_id").str.join(",")).write_csv(
        tmp_path / "past.csv"
    )
    root = filled_from(tmp_path)
    assert trained(root) == ("v1", False)
    assert "field 'liked'" in verdicts.latest(Workspace.open(root).ledger, "v1").verdict.reason

"""What each route answers, and what it refuses."""

import html
import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import jsonschema
import numpy as np
import polars as pl
import pytest

from clickgate.errors import InputError
from clickgate.ingestion.reading import read_for_scoring
from clickgate.serving.worker.scorer import Scorer
from clickgate.storage import partitions
from clickgate.storage.manifest import MODEL_FILE
from clickgate.training.data.dataset import Dataset
from clickgate.training.ftrl.fit import fit
from tests.serving import rig
from tests.simulated import as_stored


@pytest.fixture(scope="module")
def plain(make_plain):
    plain = make_plain(serving={"max_rows": 300, "max_body_bytes": 300_000})
    with rig.serving(plain.workspace) as plain.client:
        yield plain


def scores(client, rows):
    reply = client.post("/predict", json={"rows": rows})
    assert reply.status_code == 200, reply.text
    return reply.json()["scores"]


@pytest.mark.parametrize("spelling", ["numbers", "strings", "upper case"])
def test_raw_rows_score_as_their_file_does(plain, tmp_path, spelling):
    raw = rig.raw_rows(200, day=20).with_columns(pl.col("site").shift(3))  # unseen and missing values
    raw.write_csv(tmp_path / "log.csv")
    config = plain.workspace.config
    expected = plain.model.score(pl.concat(read_for_scoring(tmp_path / "log.csv", config, config.log_schema)))
    if spelling == "strings":
        raw = pl.read_csv(tmp_path / "log.csv", infer_schema=False).fill_null("")
    rows = rig.as_json(raw.rename(str.upper) if spelling == "upper case" else raw)
    np.testing.assert_allclose(scores(plain.client, rows), expected, atol=1e-6)


def test_an_ftrl_model_reads_sparse_cells_as_text_and_as_the_smoke_test_sends_them(make_workspace, tmp_path):
    workspace = make_workspace("demo", entities={}, model="fm-ftrl", columns={"sparse": ["pairs"]})
    pairs = pl.when(pl.col("scroll_depth").is_not_null()).then(pl.format("depth:{} seen", "scroll_depth"))
    raw, schema = rig.raw_rows(2_000).with_columns(pairs=pairs), workspace.config.log_schema
    rows = as_stored(raw, schema)
    fit(Dataset.write(tmp_path / "data", schema, [rows[:1_500]], [rows[1_500:]]), workspace.config, tmp_path)
    name, model = rig.register(workspace, tmp_path / MODEL_FILE, rows)
    rig.deploy(workspace, champion=name)
    with rig.serving(workspace) as client:
        for sent in (raw, rows):
            np.testing.assert_allclose(scores(client, rig.as_json(sent)), model.score(rows), atol=1e-6)
    assert rig.stored(workspace)["pairs"].to_list() == 2 * rows["pairs"].to_list()


def test_given_ids_come_back_exactly_and_the_rest_are_unique(plain):
    body = b'{"rows": [{"impression_id": 98765432109876543210}, {"impression_id": "007"}, {}, {}]}'
    first, second = (plain.client.post("/predict", content=body).json() for _ in range(2))
    assert first["impression_ids"][:2] == ["98765432109876543210", "007"]
    assert len({*first["impression_ids"][2:], *second["impression_ids"][2:]}) == 4
    assert (first["version"], first["degraded"]) == ("v1", False)


def test_no_rows_get_no_scores(plain):
    assert scores(plain.client, []) == []
    assert plain.client.post("/rank", json={"candidates": []}).json()["candidates"] == []


@pytest.mark.parametrize("top_k", [1, 5, None, 10**30])
def test_rank_returns_the_best_of_the_context_merged_with_each_candidate(plain, top_k):
    context = rig.as_json(plain.raw.head(1))[0]
    candidates = [*plain.raw.select("ad_id", "price").head(40).to_dicts(), {"ad_id": "new", "site": None}]
    expected = np.array(scores(plain.client, [context | candidate for candidate in candidates]))
    body = {"context": context, "candidates": candidates, "top_k": top_k}
    best = plain.client.post("/rank", json=body).json()["candidates"]
    np.testing.assert_allclose([c["score"] for c in best], np.sort(expected)[::-1][:top_k], atol=1e-6)
    np.testing.assert_allclose([c["score"] for c in best], expected[[c["index"] for c in best]], atol=1e-6)
    assert [c["candidate"] for c in best] == [candidates[c["index"]] for c in best]
    assert len({c["impression_id"] for c in best}) == len(best)


def test_multiply_by_orders_by_bid_times_score_and_the_score_stays_the_probability(make_plain):
    plain = make_plain()
    bids = np.random.default_rng(0).lognormal(size=30).round(2)
    bids[:2] = 0, 9.5
    candidates = [row | {"Bid": str(bid)} for row, bid in zip(rig.as_json(plain.raw), bids, strict=False)]
    del candidates[1]["Bid"]
    probabilities = plain.model.score(plain.rows.head(30))
    expected = np.argsort(-probabilities * bids)[:10]
    assert list(expected) != list(np.argsort(-probabilities)[:10])
    body = {"context": {"Bid": 9.5}, "candidates": candidates, "top_k": 10, "multiply_by": "bid"}
    with rig.serving(plain.workspace) as client:
        best = client.post("/rank", json=body).json()["candidates"]
    assert [c["index"] for c in best] == list(expected)
    np.testing.assert_allclose([c["score"] for c in best], probabilities[expected], atol=1e-6)
    np.testing.assert_allclose(rig.stored(plain.workspace)["_score"], probabilities[expected], atol=1e-6)


def test_rank_skips_bentomls_api_layer_and_still_takes_only_posts(plain):
    body = {"candidates": [{"price": 1}]}
    through_the_layer = plain.client.post("/predict", json={"rows": body["candidates"]})
    assert "server" in through_the_layer.headers
    assert "server" not in plain.client.post("/rank", json=body).raise_for_status().headers
    assert plain.client.get("/rank").status_code in (404, 405)


def test_position_is_held_for_scoring_and_logged_as_given(make_plain):
    plain = make_plain(columns={"position": "placement"}, serving={"position": "placement-2"})
    with rig.serving(plain.workspace) as client:
        rows = [{"placement": "placement-2"}, {"placement": "placement-4"}, {}]
        predicted = scores(client, rows)
        ranked = client.post("/rank", json={"candidates": rows}).json()["candidates"]
    held, elsewhere = plain.model.score(pl.DataFrame(rows[:2]))
    assert held != elsewhere
    assert predicted == pytest.approx([held] * 3)
    assert rig.stored(plain.workspace)["placement"][:3].to_list() == ["placement-2", "placement-4", None]
    assert [candidate["score"] for candidate in ranked] == pytest.approx([held] * 3)


def test_a_position_that_its_column_cannot_hold_stops_the_start(make_workspace):
    workspace = make_workspace("demo", columns={"position": "price"}, serving={"position": "top"})
    with pytest.raises(InputError, match=r"serving\.position"):
        Scorer(workspace.now, workspace.config, None, None, None, None)


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("/predict", b"", 400, "body"),
        ("/predict", b'{"rows": [{"price": 1', 400, "body"),
        ("/predict", b'{"rows": [{"site": "\xff"}]}', 400, "body"),
        ("/predict", b'{"rows": [{"site": "\\ud800"}]}', 400, "body"),
        ("/predict", b'{"rows": [{"site": ' + b"[" * 100_000, 400, "body"),
        ("/predict", b'{"rows": [{"site": ' + b"9" * 5_000 + b"}]}", 400, "rows[0][...]"),
        ("/predict", [], 400, "body"),
        ("/predict", {}, 400, "rows"),
        ("/predict", {"row": []}, 400, "row"),
        ("/predict", {"rows": [{}, 3]}, 400, "rows[1]"),
        ("/predict", {"rows": [{}, {"price": "cheap"}]}, 400, "rows[1].price"),
        ("/predict", {"rows": [{"price": [1]}]}, 400, "rows[0].price"),
        ("/predict", {"rows": [{"site": {"a": 1}}]}, 400, "rows[0].site"),
        ("/predict", {"rows": [{"interests": [["a"]]}]}, 400, "rows[0].interests"),
        ("/predict", {"rows": [{"interests": "a," * 10_001}]}, 400, "rows[0].interests"),
        ("/predict", {"rows": [{"extra": [[[1]]]}]}, 400, "rows[0].extra"),
        ("/predict", {"rows": [{"time": "01/02/2024"}]}, 400, "rows[0].time"),
        ("/predict", {"rows": [{}] * 301}, 413, "rows"),
        ("/predict", {"rows": [{"site": "x" * 300_000}]}, 413, "body"),
        ("/rank", {"candidates": [{}], "top_k": 0}, 400, "top_k"),
        ("/rank", {"candidates": [{}], "context": {"price": "cheap"}}, 400, "context.price"),
        ("/rank", {"candidates": [{"price": 1}, {}], "context": {"price": {}}}, 400, "context.price"),
        ("/rank", {"candidates": [{"price": 1}], "multiply_by": "bid"}, 400, "multiply_by"),
        ("/rank", {"candidates": [{"price": 1}], "multiply_by": 2}, 400, "multiply_by"),
        ("/rank", {"candidates": [{"price": 1}, {}], "multiply_by": "price"}, 400, "candidates[1].price"),
        ("/rank", {"candidates": [{"price": 1, "b": "high"}], "multiply_by": "b"}, 400, "candidates[0].b"),
        ("/rank", {"candidates": [{"price": 1, "b": "NaN"}], "multiply_by": "b"}, 400, "candidates[0].b"),
        (
            "/rank",
            {"candidates": [{}, {"price": 1}, {"price": "x"}], "context": {"price": 2}},
            400,
            "candidates[2].price",
        ),
        ("/rank", {"candidates": [{}], "context": {"impression_id": "x" * 1_001}}, 400, "impression_id"),
        ("/predict", {"rows": [{"price": 1, **{f"c{n}".ljust(130): 1 for n in range(2_000)}}]}, 413, "rows"),
        ("/rank", {"candidates": [{}] * 301}, 413, "candidates"),
        ("/feedback", {"shown": ["a", " "]}, 400, "shown[1]"),
        ("/feedback", {"clicked": [None]}, 400, "clicked[0]"),
        ("/feedback", {"shown": ["a"], "time": "2024-01-01T00:00:00"}, 400, "time"),
        ("/feedback", {"shown": ["a"], "time": "0001-01-01T00:00:00+01:00"}, 400, "time"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_and_its_field_named(plain, path, body, status, field):
    reply = plain.client.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
    assert (reply.status_code, reply.json()["field"]) == (status, field)
    assert reply.json()["error"].startswith(field)


def test_a_wrong_cell_of_a_large_request_is_named_by_its_own_place(plain):
    rows = [{"interests": "a," * 450}] * 299 + [{"interests": {"a": 1}}]
    assert plain.client.post("/predict", json={"rows": rows}).json()["field"] == "rows[299].interests"


def test_a_body_of_undeclared_length_is_held_to_the_limit_too(plain):
    assert plain.client.post("/predict", content=iter([b" " * 200_000] * 2)).status_code == 413


def test_feedback_is_stored_before_the_reply_however_many_come_at_once(make_plain):
    workspace = make_plain().workspace
    when = datetime(2026, 3, 1, tzinfo=UTC)

    def send(number):
        body = {"shown": [number, f"b{number}"], "clicked": [number], "time": when.isoformat()}
        assert client.post("/feedback", json=body).json() == {"shown": 2, "clicked": 1}
        assert (str(number), when, True) in rig.stored(workspace, partitions.FEEDBACK)[
            "_id", "_time", "clicked"
        ].rows()

    with rig.serving(workspace) as client, ThreadPoolExecutor(8) as pool:
        list(pool.map(send, range(24)))
    events = rig.stored(workspace, partitions.FEEDBACK)
    assert (events.height, events.n_unique(), events["clicked"].sum()) == (72, 72, 24)


def test_feedback_that_cannot_be_stored_is_not_acknowledged(plain, monkeypatch):
    def full(*_):
        raise OSError("no space left")

    monkeypatch.setattr(partitions, "append", full)
    assert plain.client.post("/feedback", json={"shown": ["a"]}).status_code == 503


def test_without_a_champion_scoring_is_unavailable(make_workspace):
    with rig.serving(make_workspace("demo")) as client:
        reply = client.post("/predict", json={"rows": [{}]})
        assert (reply.status_code, "promote" in reply.json()["error"]) == (503, True)
        assert "No champion" in client.get("/").text


def test_the_front_pages_examples_work_and_fit_bentomls_description(make_plain):
    with rig.serving(make_plain().workspace) as client:
        described, page = client.get("/openapi.json").json(), client.get("/").text
        assert described == client.get("/docs.json").json()

        def check(value, part):
            schema = part["content"]["application/json"]["schema"]
            jsonschema.Draft202012Validator({**schema, "components": described["components"]}).validate(value)

        examples = dict(re.findall(r'"Body for (/\w+)">(.*)</textarea>', page))
        assert list(examples) == ["/predict", "/rank", "/feedback"]
        for path, text in examples.items():
            operation, example = described["paths"][path]["post"], json.loads(html.unescape(text))
            check(example, operation["requestBody"])
            check(client.post(path, json=example).raise_for_status().json(), operation["responses"]["200"])
            wrong = example | {"surplus": 1}
            check(client.post(path, json=wrong).json(), operation["responses"]["400"])
            with pytest.raises(jsonschema.ValidationError):
                check(wrong, operation["requestBody"])
    assert "<b>v1</b>" in page
    assert not re.search(r"//\w", page)


@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "multipart/form-data", "text/plain"])
def test_a_body_is_read_as_json_whatever_type_it_names(plain, kind):
    reply = plain.client.post("/predict", content='{"rows": [{"price": 1}]}', headers={"Content-Type": kind})
    assert reply.json()["scores"] == scores(plain.client, [{"price": 1}])


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/predict", {"rows": [{"userId": 7, "adId": 3}]}),
        ("/predict", {"rows": [{}, {"impression_id": "a", "features": {"ad_id": 3}}]}),
        ("/rank", {"context": {"usr": 7}, "candidates": [{"sku": 3}, {"sku": 4}]}),
    ],
)
def test_a_request_with_no_column_that_the_model_reads_is_refused_and_told_the_columns(plain, path, body):
    reply = plain.client.post(path, json=body)
    assert (reply.status_code, reply.json()["field"]) == (400, "rows" if "rows" in body else "candidates")
    assert re.search(r"sent \((adId, userId|features|sku, usr)\); it reads .*price", reply.json()["error"])


@pytest.mark.parametrize(
    "row", [{}, {"Impression_ID": "a", "time": 1_800_000_000}, {"PRICE": None, "other": 1}]
)
def test_a_row_that_is_empty_or_names_one_known_column_is_scored(plain, row):
    assert scores(plain.client, [row]) == pytest.approx(plain.model.score_columns({}, 1))


@pytest.mark.parametrize(
    ("shared", "own", "expected"),
    [
        ("r", [None], ["r-0"]),
        (None, ["a"], ["a"]),
        ("r", [None, None], ["r-0", "r-1"]),
        ("r", ["a", None], ["a", "r-1"]),
        ("r", [None, "a", None], ["r-0", "a", "r-2"]),
        (None, ["a", "b", "a"], ["a-0", "b", "a-2"]),
        (None, [7, "7.0"], ["7-0", "7-1"]),
        ("r", ["r-1", None], ["r-1", "r-1-1"]),
    ],
)
def test_rank_gives_each_candidate_an_id_of_its_own_however_many_are_returned(plain, shared, own, expected):
    candidates = [{"price": 1} | ({"impression_id": id_} if id_ else {}) for id_ in own]
    for top_k in (None, 1):
        body = {"context": {"impression_id": shared}, "candidates": candidates, "top_k": top_k}
        best = plain.client.post("/rank", json=body).json()["candidates"]
        assert [(c["index"], c["impression_id"]) for c in best] == list(enumerate(expected))[:top_k]

"""An exported file gives the scores of `predict`, from raw values and in ONNX Runtime alone."""

import json
import subprocess
import sys
from typing import get_args

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
import torch

import clickgate
from clickgate.config.families import ONLINE_FAMILY, Family
from clickgate.feature_repo import access
from clickgate.feature_repo.store import FeastStore
from clickgate.features.encoding.encoder import Encoder
from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY
from clickgate.ingestion.values.cells import conform
from clickgate.models.export import compile_model
from clickgate.models.families import FAMILIES
from clickgate.models.network import Shape
from clickgate.models.weights import Trained
from clickgate.objectives import having_learned
from clickgate.scoring.onnx import network
from clickgate.storage import partitions
from clickgate.storage.manifest import MODEL_FILE
from clickgate.training.data.dataset import Dataset
from clickgate.training.ftrl.fit import fit
from tests.serving import rig
from tests.simulated import as_stored

pytestmark = pytest.mark.integration

HIDDEN = 40
SPELLINGS = [
    "7",
    "7.0",
    " 7 ",
    "-3.00",
    "007",
    "7.5",
    "a.0",
    "true",
    "True",
    "FALSE",
    "NULL",
    "",
    " ",
    "é 北",
    "a b",
]

# As a server would: it knows only the two files, and may import neither clickgate nor onnx.
SERVER = """
import json, sys
sys.modules.update(clickgate=None, onnx=None, torch=None, polars=None)
import numpy as np, onnxruntime

described = json.load(open("model.onnx.json"))
rows = [row["inputs"] for row in described["test_rows"]] + json.load(sys.stdin)
feeds = {}
for given in described["inputs"]:
    cells = [row[given["name"]] for row in rows]
    if given["type"] == "double":
        feeds[given["name"]] = np.array([np.nan if cell is None else cell for cell in cells], np.float64)
    elif len(given["shape"]) == 1:
        feeds[given["name"]] = np.array([cell or given["missing"] for cell in cells], object)
    else:
        feeds[given["name"]] = np.array([((cell or []) + [""] * 9)[:9] for cell in cells], object)
print(onnxruntime.InferenceSession("model.onnx").run([described["output"]], feeds)[0].tolist())
"""


def stored_log(workspace):
    raw = rig.raw_rows(600).with_columns(site=pl.Series(SPELLINGS * 40))
    rows = as_stored(raw, workspace.config.log_schema).drop(TRUE_PROBABILITY)
    for part in rows.iter_slices(30):
        partitions.append(workspace.storage, partitions.LOG, part)
    return rows


@pytest.fixture(scope="module")
def logged(make_workspace):
    workspace = make_workspace("demo", entities={})
    return workspace, stored_log(workspace)


def add_network(workspace, rows, folder, family="deepfwfm", precision="float32", zeros=0.3):
    """A version with random weights, of which some are pruned and half of each layer's neurons dead."""
    schema = workspace.config.log_schema
    encoder = Encoder.fit(rows.lazy(), schema.fields, workspace.config.encoding)
    sizes = {
        "embedding_size": 4,
        "hidden": (HIDDEN, HIDDEN),
        "cin": (4, 3),
        "cross_layers": 2,
        "linear": True,
    }
    shape = Shape(
        family=family, offsets=encoder.offsets.tolist(), slot_fields=encoder.slot_fields.tolist(), **sizes
    )
    torch.manual_seed(0)
    net = FAMILIES[family](shape).eval().requires_grad_(False)
    for name, weight in net.named_parameters():
        kept = torch.rand_like(weight) > (zeros if "tables" in name else 0.3)
        weight.copy_(0.2 * torch.randn_like(weight) * kept)
        if name.startswith("mlp.weights"):
            weight[::2] = 0
    net.shift.fill_(-1.5), net.scale.fill_(0.7)
    compile_model(Trained(net, schema, encoder, precision), folder / MODEL_FILE)
    return rig.register(workspace, folder / MODEL_FILE, rows)


def hard_rows(schema):
    """Raw rows from later days, with other spellings, extreme numbers and lists of every length."""
    lists = [[], ["", "NULL"], ["new"], [" topic-1", "", "topic-2"], [f"topic-{n}" for n in range(9)]]
    raw = rig.raw_rows(300, day=20).with_columns(
        site=pl.Series(SPELLINGS * 20),
        interests=pl.when(pl.int_range(300) < 100)
        .then(pl.Series(lists * 60))
        .otherwise(pl.col("interests").str.split(",")),
        price=pl.when(pl.int_range(300) < 8)
        .then(pl.Series([0, 2, -2.5, 1e300, np.inf, np.nan, None, -40] + [0] * 292, dtype=pl.Float64))
        .otherwise("price"),
    )
    return raw.select(name for name, _ in schema.log_fields)


def run(path, rows):
    session = onnxruntime.InferenceSession(path)
    feeds = {}
    for given in session.get_inputs():
        cells = rows[given.name]
        if cells.dtype == pl.Array:
            feeds[given.name] = cells.to_numpy()
        elif cells.dtype == pl.List:
            width = max(cells.list.len().max() or 0, 1)
            feeds[given.name] = np.array(
                [((cell or []) + [""] * width)[:width] for cell in cells.to_list()], object
            )
        elif given.type == "tensor(double)":
            feeds[given.name] = cells.cast(pl.Float64).to_numpy()
        else:
            feeds[given.name] = cells.cast(pl.String).fill_null("").to_numpy()
    return session.run(None, feeds)[0]


def assert_same_scores(workspace, name, model, folder, **held):
    path, raw = clickgate.export(workspace, name, folder / "model.onnx").file, hard_rows(model.schema)
    expected = model.score(
        raw.with_columns(**held).select(conform(raw.schema, model.schema.fields, model.schema))
    )
    assert expected.std() > 0.005
    np.testing.assert_allclose(run(path, raw), expected, atol=1e-5, rtol=1e-5)
    for alone in (0, 11):  # every list empty; every site empty
        assert run(path, raw[alone]) == pytest.approx(expected[alone], abs=1e-5)
    exported = onnx.load(path)
    onnx.checker.check_model(exported, full_check=True)
    assert {node.domain for node in exported.graph.node} == {"", "ai.onnx.ml"}
    return exported


@pytest.mark.parametrize("family", [family for family in get_args(Family) if family != ONLINE_FAMILY])
def test_every_family_keeps_its_scores_and_loses_its_dead_neurons(logged, tmp_path, family):
    workspace, rows = logged
    exported = assert_same_scores(workspace, *add_network(workspace, rows, tmp_path, family), tmp_path)
    is_whole = any(tensor.dims[:2] == [HIDDEN, HIDDEN] for tensor in exported.graph.initializer)
    assert is_whole == (family == "finalmlp")  # its last layers feed a bilinear form too


@pytest.mark.parametrize(
    ("precision", "zeros"), [("float16", 0.3), ("int8", 0.3), ("float32", 0.9), ("int8", 0.9)]
)
def test_narrow_and_packed_tables_keep_their_scores(logged, tmp_path, precision, zeros):
    workspace, rows = logged
    assert_same_scores(
        workspace, *add_network(workspace, rows, tmp_path, precision=precision, zeros=zeros), tmp_path
    )


@pytest.mark.parametrize(
    ("settings", "held"),
    [
        ({"encoding": {"numbers": "log_squared", "max_values": 2}}, {}),
        ({"task": "regression"}, {}),
        (
            {"columns": {"position": "placement"}, "serving": {"position": "placement-2"}},
            {"placement": "placement-2"},
        ),
        ({"columns": {"position": "scroll_depth"}}, {"scroll_depth": 1.0}),
    ],
    ids=["log_squared", "regression", "categorical position", "numeric position"],
)
def test_other_settings_keep_their_scores(make_workspace, tmp_path, settings, held):
    workspace = make_workspace("demo", entities={}, **settings)
    version = add_network(workspace, stored_log(workspace), tmp_path, "lr")
    exported = assert_same_scores(workspace, *version, tmp_path, **{k: pl.lit(v) for k, v in held.items()})
    assert {given.name for given in exported.graph.input} == {n for n, _ in version[1].schema.fields} - set(
        held
    )


def test_a_server_with_only_onnx_runtime_and_feast_gets_the_scores_of_predict(make_workspace, cli, tmp_path):
    world = rig.with_features(make_workspace("demo"), rows=500)
    done = cli("-C", world.workspace.root, "export", "v1", tmp_path / "model.onnx", "--json")
    described = json.loads((tmp_path / json.loads(done.stdout)["description"]).read_text())
    # As requests come. With their labels, `predict` would know some as stored rows and give them their times.
    frame = pl.concat([world.raw.tail(40), rig.raw_rows(10, day=20)]).drop("time", "click")
    frame = frame.with_columns(
        site=pl.col("site").shift(2), device=pl.col("device").shift(-2, fill_value="new")
    )
    frame = frame.with_columns(pl.col("interests").str.split(","))
    store = access.open_store(world.workspace.storage, world.workspace.config)
    for given in (given for given in described["inputs"] if given["feast"]):
        feast = given["feast"]
        keys = [{feast["entity_key"]: key} for key in frame[feast["key_columns"][0]]]
        found = store.get_online_features([feast["feature"]], keys).to_dict()
        frame = frame.with_columns(pl.Series(given["name"], found[feast["feature"].partition(":")[2]]))
    assert {given["name"] for given in described["inputs"] if given["feast"]} == dict(
        world.schema.store_fields
    ).keys()

    server = subprocess.run(
        [sys.executable, "-I", "-c", SERVER],
        input=json.dumps(frame.to_dicts()),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert server.returncode == 0, server.stderr
    predicted = clickgate.load(world.workspace.root).predict(frame.drop(dict(world.schema.store_fields)))
    expected = [*(row["score"] for row in described["test_rows"]), *predicted]
    np.testing.assert_allclose(json.loads(server.stdout), expected, atol=1e-4)


def test_vectors_keep_their_scores_also_when_huge_or_missing(make_workspace, tmp_path):
    workspace = make_workspace("demo", entities={}, columns={"vectors": ["title"]})
    numbers = np.random.default_rng(0).normal(size=(600, 5)).astype(np.float32)
    rows = stored_log(workspace).with_columns(title=pl.Series(numbers).arr.to_list())
    name, model = add_network(workspace, rows, tmp_path)
    numbers[0] *= 1e6
    numbers[1, 2], numbers[2], numbers[3, 0] = np.nan, np.nan, np.inf
    raw = rows.with_columns(title=pl.Series(numbers))
    expected = model.score(raw.select(conform(raw.schema, model.schema.fields, model.schema)))
    np.testing.assert_allclose(
        run(clickgate.export(workspace, name, tmp_path / "m.onnx").file, raw), expected, atol=1e-5
    )


def test_ftrl_is_refused_with_the_reason(make_workspace, cli, tmp_path):
    workspace = make_workspace("demo", entities={}, model="fm-ftrl")
    rows, schema = stored_log(workspace), workspace.config.log_schema
    fit(Dataset.write(tmp_path / "data", schema, [rows[:400]], [rows[400:]]), workspace.config, tmp_path)
    rig.register(workspace, tmp_path / MODEL_FILE, rows)
    result = cli("-C", workspace.root, "export", "v1", tmp_path / "model.onnx")
    assert (result.exit_code, "fm-ftrl hashes every value" in result.stderr) == (3, True)


def test_a_version_whose_values_are_no_longer_stored_is_refused(logged, tmp_path):
    workspace, rows = logged
    name, _ = rig.add_version(workspace, pl.concat([rows, rows.head(5).with_columns(site=pl.lit("gone"))]))
    with pytest.raises(clickgate.RefusedError, match=r"no stored row any more \(.*1 of 'site'"):
        clickgate.export(workspace, name, tmp_path / "model.onnx")


def test_an_export_that_scores_otherwise_is_not_written(logged, tmp_path, monkeypatch):
    workspace, rows = logged
    name, sound = rig.add_version(workspace, rows)[0], network.logits
    monkeypatch.setattr(
        network, "logits", lambda graph, *rest: graph.add("Add", sound(graph, *rest), np.float32(0.01))
    )
    with pytest.raises(clickgate.ClickgateError, match="off its scores"):
        clickgate.export(workspace, name, tmp_path / "model.onnx")
    with pytest.raises(clickgate.InputError, match=r"ends in \.onnx"):
        clickgate.export(workspace, name, tmp_path / "clickgate.yaml")
    assert list(tmp_path.iterdir()) == []


def test_derived_fields_and_recent_clicks_are_inputs_and_a_watch_time_stops_at_zero(make_workspace, tmp_path):
    derived = {"hour": "extract(hour from time)"}
    entities = {"user": {"recent": {"of": "ad_id"}}, "ad": None}
    workspace = make_workspace("demo", derived=derived, entities=entities, columns={"categorical": ["hour"]})
    rows = FeastStore(workspace.storage, workspace.config).join(
        stored_log(workspace), workspace.config.log_schema
    )
    name, _ = add_network(workspace, rows, tmp_path)
    described = json.loads(
        clickgate.export(workspace.root, name, tmp_path / "m.onnx").description.read_text()
    )
    assert described["derived"] == derived
    assert {"hour", "user_recent"} <= {given["name"] for given in described["inputs"]}

    workspace = make_workspace("demo", entities={}, task="regression")
    vars(workspace.config)["log_schema"] = having_learned(workspace.config.log_schema, [0])
    name, _ = add_network(workspace, stored_log(workspace), tmp_path)
    described = json.loads(
        clickgate.export(workspace.root, name, tmp_path / "m.onnx").description.read_text()
    )
    assert min(row["score"] for row in described["test_rows"]) == 0

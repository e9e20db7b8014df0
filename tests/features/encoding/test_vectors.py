"""Pretrained embeddings, from a file through training to the service."""

import json
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from clickgate.config.encoding import Encoding
from clickgate.config.loading import validate_config
from clickgate.config.schema import LABEL, TIME, Field
from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.features.encoding.encoder import Encoder
from clickgate.ingestion.sources.simulator import START
from clickgate.ingestion.values import cells, json_cells
from clickgate.objectives.buckets import bucketed
from clickgate.objectives.metrics import auc
from clickgate.storage import partitions
from clickgate.training.data.dataset import Dataset
from clickgate.training.search.building import train_dense, train_pruned
from clickgate.workflows.workspace import Workspace
from tests.serving import rig

VECTOR = cells.TYPES["vector"]
FIELDS = [Field("title", "vector")]


def titles(rows, seed=0, size=16):
    """Correlated numbers far from length 1, as a real encoder gives. Clicks follow one direction of them."""
    random, world = np.random.default_rng(seed), np.random.default_rng(99)
    hidden = random.normal(size=(rows, size))
    vectors = 40 * (hidden + hidden[:, :1]) @ world.normal(size=(size, size)) + 25
    chance = expit(hidden @ world.normal(0, 0.3, size) - 1.5)
    return pl.DataFrame(
        {
            "title": pl.Series(vectors.astype(np.float32)).arr.to_list(),
            "site": random.choice(["a", "b", "c"], rows),
            "click": (random.random(rows) < chance).astype(int),
            "chance": chance,
        }
    )


def stored(raw):
    return raw.with_columns(
        _id=pl.int_range(pl.len()).cast(pl.String),
        _time=pl.lit(START) + pl.duration(seconds=pl.int_range(pl.len())),
        _label=pl.col("click").cast(pl.Float32),
        _weight=pl.lit(1, pl.Float32),
    )


@pytest.mark.parametrize("form", ["parquet", "jsonl", "pandas csv", "numpy csv"])
def test_init_finds_a_vector_of_eight_numbers_and_ingest_stores_it(cli, tmp_path, form):
    raw, file = titles(400, size=8).drop("chance"), tmp_path / f"log.{form.split()[-1]}"
    if form.endswith("csv"):
        spell = str if form == "pandas csv" else lambda numbers: f"[{' '.join(map(str, numbers))}]"
        raw.with_columns(title=pl.Series(map(spell, raw["title"].to_list()))).write_csv(file)
    else:
        (raw.write_parquet if form == "parquet" else raw.write_ndjson)(file)

    assert cli("init", tmp_path / "w", "--from", file).exit_code == 0
    assert cli("-C", tmp_path / "w", "ingest", file).exit_code == 0

    workspace = Workspace.open(tmp_path / "w")
    assert workspace.config.columns.vectors == ("title",)
    assert rig.stored(workspace, partitions.LOG).sort(TIME)["title"].equals(raw["title"])


@pytest.mark.parametrize(
    ("cell", "numbers"),
    [
        ([0.5, -2], [0.5, -2]),
        (["0.5", "-2"], [0.5, -2]),
        ("[0.5, -2]", [0.5, -2]),
        ("{0.5,-2e0}", [0.5, -2]),
        ("[ 0.5\n -2. ]", [0.5, -2]),
        ("0.5|-2", [0.5, -2]),
        ("[]", None),
        ([], None),
        ("NULL", None),
        (None, None),
    ],
)
def test_files_and_requests_read_a_vector_alike(cell, numbers):
    frame = pl.DataFrame({"title": pl.Series([cell], strict=False)})
    schema = validate_config({"columns": {"label": "click", "vectors": ["title"]}}).log_schema
    assert frame.select(cells.conform(frame.schema, FIELDS, schema))["title"].to_list() == [numbers]
    assert json_cells.read("vector", [cell]) == [numbers]


@pytest.mark.parametrize(
    "cell", ["0,5 1,5", "0,5;1,5", "1,,2", "1,nan", [1, None], [1e300], [1, "red"], [[1]]]
)
def test_a_request_whose_vector_is_not_all_numbers_is_refused(cell):
    with pytest.raises(json_cells.CellError):
        json_cells.read("vector", [cell])


def test_a_row_whose_vector_is_not_all_numbers_is_quarantined_with_the_reason(cli, tmp_path):
    workspace = Workspace.create(tmp_path / "w", "columns: {label: click, vectors: [title]}")
    lines = [f'{row % 2},"[{row}.5, {"oops" if row == 7 else 1}]"' for row in range(400)]
    (tmp_path / "log.csv").write_text("\n".join(["click,title", *lines]))
    done = cli("-C", workspace.root, "ingest", tmp_path / "log.csv", "--json")
    assert json.loads(done.stdout)["rows"] == 399
    (batch,) = json.loads(done.stdout)["batches"]
    assert "is not a vector of finite numbers" in workspace.files.read(batch["report"]).decode()


def test_another_length_is_unknown_and_a_column_of_two_lengths_is_refused():
    def column(*vectors):
        return pl.DataFrame({"title": pl.Series(vectors, dtype=VECTOR)})

    encoder = Encoder.fit(column([3, 0], [-3, 0], None).lazy(), FIELDS, Encoding())
    encoded = encoder.encode(column([6, 1], None, [1, 2, 3]))
    assert encoded.ids.tolist() == [[2, 3], [1, 1], [0, 0]]
    np.testing.assert_allclose(encoded.values, [[2**0.5, 0], [1, 0], [1, 0]], rtol=1e-6)
    assert encoder.unknown_counts(encoded) == {"title": 1}
    with pytest.raises(InputError, match="2 of length 2 and 1 of length 3"):
        Encoder.fit(column([1, 2], [1, 2], [1, 2, 3]).lazy(), FIELDS, Encoding())


@pytest.mark.parametrize(("family", "shortfall"), [("deepfwfm", 0.01), ("fm-ftrl", 0.08)])
@pytest.mark.integration
def test_a_model_finds_the_signal_in_a_vector(tmp_path, family, shortfall):
    columns = {"label": "click", "categorical": ["site"], "vectors": ["title"]}
    small = {"training": {"hidden": [16], "epochs": 2}, "pruning": {"epochs": 1}}
    config = validate_config({"model": family, "columns": columns, **small})
    train, validation, later = (
        stored(titles(rows, seed)) for seed, rows in enumerate((12_000, 3_000, 6_000))
    )

    dataset = Dataset.write(tmp_path / "rows", config.log_schema, [train], [validation])
    model = train_dense(dataset, config, tmp_path)
    if family == "deepfwfm":
        model, _ = train_pruned(dataset, config, tmp_path)

    scores = model.score(later)
    assert auc(later[LABEL], scores) > auc(later[LABEL], later["chance"]) - shortfall
    cells_sent = {name: later[name].head(5).to_list() for name in ("site", "title")}
    np.testing.assert_allclose(model.score_columns(cells_sent, 5), scores[:5], rtol=1e-5)


@pytest.mark.integration
def test_the_service_and_training_see_the_same_vectors_and_none_from_the_future(cli, tmp_path):
    entities = "entities: {ad: {key: ad, time: since, vectors: [image]}}"
    workspace = Workspace.create(
        tmp_path / "w", f"columns: {{label: click, time: time, vectors: [title]}}\n{entities}"
    )
    days = [START + timedelta(days=day) for day in (0, 0, 5)]
    ads = pl.DataFrame({"ad": ["x", "y", "x"], "since": days, "image": [[0.1, 2.0], [-1.0, 0.3], [9.0, 9.0]]})
    ads.write_parquet(tmp_path / "ads.parquet")
    assert cli("-C", workspace.root, "ingest", tmp_path / "ads.parquet", "--entity", "ad").exit_code == 0
    schema, store = workspace.config.log_schema, FeastStore(workspace.storage, workspace.config)
    rows = stored(titles(3)).with_columns(ad=pl.Series(["x", "y", "z"]))

    assert store.join(rows, schema)["image"].equals(pl.Series([[0.1, 2], [-1, 0.3], None], dtype=VECTOR))
    today = store.join(rows.drop(TIME), schema)
    assert today["image"][0].to_list() == [9, 9]
    name, model = rig.add_version(workspace, today)
    rig.deploy(workspace, champion=name)
    with rig.serving(workspace) as client:
        reply = client.post("/predict", json={"rows": rows["title", "ad"].to_dicts()}).json()
    np.testing.assert_allclose(reply["scores"], model.score(today), rtol=1e-6)
    assert rig.stored(workspace)["title", "image"].equals(today["title", "image"])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda numbers: numbers, None),
        (lambda numbers: numbers + 0.5 * (np.arange(200) == 150), "number 151:"),
        (lambda numbers: numbers * (np.arange(200) < 199), "number 200:"),
        (lambda numbers: numbers[:, :100], "(missing)"),
    ],
    ids=["calm", "one number shifts", "the last is zeroed", "it is cut short"],
)
def test_monitoring_sees_any_number_of_a_vector_move(change, named):
    before, after = np.random.default_rng(0).normal(size=(2, 2_000, 200))
    stretches = np.arange(2_000) // 125
    buckets = bucketed(*(pl.Series(one).cast(VECTOR) for one in (before, change(after))), stretches)
    limit = np.hypot(max(0.07, buckets.usual_distance([stretches])), buckets.noise())
    assert (buckets.distance() > limit) == bool(named)
    assert not named or named in buckets.largest_move()

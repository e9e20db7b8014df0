"""`export --native` as a user meets it: its folder, the manual's programs, features and the fleet."""

import json
import os
import shutil
import subprocess
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import yaml

import clickgate
from clickgate.config.changes import rewritten
from clickgate.errors import ClickgateError
from clickgate.feature_repo.bundles import FLEET_FILE
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.scoring.library.calling import Library
from clickgate.workflows import promoting
from clickgate.workflows.workspace import Workspace
from tests import manual
from tests.ingestion.files import stored
from tests.serving import rig
from tests.simulated import stored_rows

pytestmark = pytest.mark.integration

DAY = timedelta(days=1)
ENTITIES = {
    "user": {"key": "user_id", "counts": {"window": "2d"}, "recent": {"of": "ad_id", "window": "2d"}},
    "ad": {"key": "ad_id", "categorical": ["advertiser", "ad_category"], "counts": {"window": "2d"}},
    "brand": {"key": "advertiser", "counts": {"window": "2d"}},
    "pair": {"key": ["site", "device"], "counts": {"window": "2d"}},
}
COLUMNS = ["price", "scroll_depth", "user_id", "ad_id", "site", "device", "country", "placement", "interests"]


def simulated(rows):
    """Impressions that ended two hours ago, so that their counts follow the wall clock."""
    end = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=2)
    found = Simulator().impressions(START, DAY, rows).drop(TRUE_PROBABILITY)
    return found.with_columns(pl.col("time") + (end - DAY - START))


def export(root, native_library, version="v1"):
    shutil.copy(native_library, Workspace.open(root).storage.state("native"))
    folder = clickgate.export(root, version, root / "library", native=True).file
    subprocess.run(["make", "--silent", "-C", folder], check=True)
    return folder


def scored(program, rows, *arguments, **environment):
    """What a program prints for rows. Its environment is empty, so it can find no Python."""
    text = rows.write_csv(separator="\t", quote_style="never")
    done = subprocess.run([program, *arguments], input=text, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return np.loadtxt(done.stdout.splitlines()), done.stderr


def predicted(root, rows, **options):
    rows.write_csv(root / "rows.tsv", separator="\t", quote_style="never")
    return clickgate.predict(root, root / "rows.tsv", **options)


@pytest.fixture(scope="module")
def first(make_workspace, native_library):
    workspace = make_workspace(entities=ENTITIES)
    root, log = workspace.root, simulated(4_000)
    log.write_parquet(root / "log.parquet")
    Simulator().ads().write_csv(root / "ads.csv")
    clickgate.ingest(root, root / "ads.csv", entity="ad")
    clickgate.ingest(root, root / "log.parquet")
    joined = FeastStore(workspace.storage, workspace.config).join(
        stored(workspace), workspace.config.log_schema
    )
    rig.deploy(workspace, champion=rig.add_version(workspace, joined)[0])
    rig.add_version(workspace, joined, seed=1)
    # `predict` would give a row of the stored log the features of its own time.
    rows = log.tail(150).select(COLUMNS).with_columns(pl.col("price") + 0.5)
    if rows["interests"].dtype == pl.List:
        rows = rows.with_columns(pl.col("interests").list.join(","))
    odd = {"user_id": "never seen", "ad_id": None, "site": " site-1 ", "device": "NULL"}
    rows = rows.with_columns(
        pl.when(pl.int_range(pl.len()) % 9 == place)
        .then(pl.lit(value, pl.String))
        .otherwise(name)
        .alias(name)
        for place, (name, value) in enumerate(odd.items())
    )
    return SimpleNamespace(root=root, rows=rows, folder=export(root, native_library), joined=joined)


@pytest.fixture
def root(first, tmp_path):
    return shutil.copytree(first.root, tmp_path / "workspace")


def test_the_example_looks_up_side_tables_counts_and_histories_as_predict_does(first):
    scores, said = scored(first.folder / "score", first.rows)
    np.testing.assert_allclose(scores, predicted(first.root, first.rows).scores, atol=1e-6)
    described = json.loads((first.folder / "model.json").read_text())
    assert (said, list(described["columns"])) == ("", COLUMNS)
    assert {"user_recent", "advertiser", "brand_clicks", "pair_click_rate"} <= described["looked_up"].keys()


def test_a_value_that_the_caller_gives_wins_also_as_a_key(first):
    every_other = pl.when(pl.int_range(pl.len()) % 2 == 0)
    rows = first.rows.with_columns(
        advertiser=every_other.then(pl.lit(first.joined["advertiser"][0])), user_clicks=every_other.then(9)
    )
    expected = predicted(first.root, rows).scores
    np.testing.assert_allclose(scored(first.folder / "score", rows)[0], expected, atol=1e-6)
    assert np.abs(expected - predicted(first.root, first.rows).scores)[::2].max() > 0.01


@pytest.mark.parametrize("shared", [["user_id", "site", "device"], ["ad_id", "site"]], ids="+".join)
def test_features_are_looked_up_for_a_context_and_for_its_candidates(first, native_library, shared):
    rows = first.rows.with_columns(pl.col(shared).last())
    texts = {name: [text and text.encode() for text in rows[name].cast(pl.String)] for name in COLUMNS}
    with Library(native_library).opened(first.folder / "model.bundle", COLUMNS) as model:
        scores, result = model.score(texts | {name: texts[name][:1] for name in shared}, rows.height)
    np.testing.assert_allclose(scores[:, 0], predicted(first.root, rows).scores, atol=1e-6)
    assert 0 <= result.age < 3_600


@pytest.mark.parametrize(("hours", "is_degraded"), [(36, False), (50, True)])
def test_counts_expire_and_the_result_says_when_all_have(first, tmp_path, hours, is_degraded):
    later = int(time.time()) + 3_600 * hours
    (tmp_path / "clock.c").write_text(f"long __wrap_time(void *unused) {{ return {later}; }}")
    sources = [tmp_path / "clock.c", first.folder / "score.c", first.folder / "clickgate.o"]
    subprocess.run(["cc", "-Wl,--wrap=time", "-o", tmp_path / "score", *sources, "-lm"], check=True)
    scores, said = scored(tmp_path / "score", first.rows, CLICKGATE_BUNDLE=str(first.folder / "model.bundle"))
    expected = predicted(first.root, first.rows.with_columns(time=later)).scores
    assert (
        "degraded" in said,
        np.abs(scores - scored(first.folder / "score", first.rows)[0]).max() > 0.01,
    ) == (is_degraded, True)
    if is_degraded:
        np.testing.assert_allclose(scores, expected, atol=1e-6)


@pytest.mark.parametrize("language", ["go", "rust"])
def test_the_manual_s_program_ranks_as_predict_does(first, tmp_path, language):
    if not shutil.which("rustc" if language == "rust" else "go"):
        pytest.skip(f"{language} is not installed")
    shutil.copytree(first.folder, tmp_path / "library")
    source, command = {"go": ("rank.go", "go build"), "rust": ("rank.rs", "rustc")}[language]
    (tmp_path / source).write_text(manual.blocks("guides/native.md", language))
    build = next(
        line for line in manual.blocks("guides/native.md", "sh").splitlines() if line.startswith(command)
    )
    subprocess.run(
        build, shell=True, check=True, cwd=tmp_path, env=os.environ | {"GOCACHE": str(tmp_path / "cache")}
    )
    user, ads = first.rows["user_id"][-1], first.rows["ad_id"].drop_nulls().head(5).to_list()
    arguments = [
        tmp_path / "rank",
        tmp_path / "library" / "model.bundle",
        f"user_id={user}",
        f"ad_id={','.join(ads)}",
    ]
    printed = subprocess.run(arguments, env={}, capture_output=True, text=True, check=True).stdout
    expected = predicted(first.root, pl.DataFrame({"user_id": user, "ad_id": ads})).scores
    np.testing.assert_allclose(np.array(printed.split(), float), expected, atol=1e-6)


def test_the_fleet_s_file_follows_promotions_rollbacks_deliveries_and_erasures(
    first, root, native_library, monkeypatch
):
    monkeypatch.setattr("clickgate.serving.bento.smoke.build_and_try", lambda *_: None)
    settings, path, library = root / "clickgate.yaml", root / "store" / FLEET_FILE, Library(native_library)
    before = settings.read_bytes()
    settings.write_bytes(rewritten(before, {"serving": {"native_cpu": "x86-64-v3"}}))
    user = first.joined.filter(pl.col("user_clicks") > 0)["user_id"][-1]

    def follows(version):
        with library.opened(path, ["user_id"]) as model:
            scores, result = model.score({"user_id": [user.encode()]}, 1)
        expected = predicted(root, pl.DataFrame({"user_id": [user]})).scores
        assert (result.version.decode(), scores.item()) == (version, pytest.approx(expected.item(), abs=1e-6))
        return scores.item()

    promoting.promote(root, "v2")
    follows("v2")
    promoting.rollback(root)
    at_first, written = follows("v1"), path.stat().st_mtime_ns
    clickgate.ingest(root)
    assert path.stat().st_mtime_ns == written, "nothing was new"
    more = (
        simulated(4_000)
        .tail(30)
        .with_columns(user_id=pl.lit(user), impression_id="more" + pl.col("impression_id"))
    )
    more.write_parquet(root / "more.parquet")
    clickgate.ingest(root, root / "more.parquet")
    assert follows("v1") != at_first
    with_features = follows("v1")
    clickgate.erase(root, "user_id", user, reason="the user asked")
    assert follows("v1") != with_features
    settings.write_bytes(before)
    clickgate.ingest(root)
    assert not path.exists()


def test_a_regression_with_a_position_a_derived_field_and_decimal_commas(make_workspace, native_library):
    columns = {"label": "scroll_depth", "position": "placement", "numeric": ["price", "twice"]}
    settings = {
        "derived": {"twice": "2 * price"},
        "source": {"decimal": ","},
        "serving": {"position": "placement-1"},
    }
    workspace = make_workspace(task="regression", entities={}, columns=columns, **settings)
    schema = workspace.config.log_schema
    joined = FeastStore(workspace.storage, workspace.config).join(stored_rows(schema, 2_000), schema)
    rig.add_version(workspace, joined)
    rows = joined.head(80).select("price", "twice", "site", "placement")
    rows = rows.with_columns(pl.col("price", "twice").cast(pl.String).str.replace(".", ",", literal=True))
    expected = predicted(workspace.root, rows.drop("twice"), version="v1").scores
    np.testing.assert_allclose(
        scored(export(workspace.root, native_library) / "score", rows)[0], expected, atol=1e-5
    )
    assert expected.min() < 0


def test_mistakes_are_refused_before_any_work(root, cli):
    (root / "server").mkdir()
    (root / "server" / "Makefile").write_text("mine")
    for file, options, cause in (
        ("server", {"native": True}, "has a Makefile that no export wrote"),
        ("library", {"native": True, "cpu": "pentium"}, "choose x86-64-v2"),
        ("model.onnx", {"native": True}, "must be a folder"),
        ("model.onnx", {"cpu": "native"}, "goes with --native"),
    ):
        with pytest.raises(ClickgateError, match=cause):
            clickgate.export(root, "v1", root / file, **options)
    assert cli("-C", root, "export", "v2", root / "library", "--native").stdout.startswith("Wrote v2")


@pytest.mark.parametrize("count", [1, 40, 500])
def test_python_scores_rows_that_have_their_features_without_a_file(first, monkeypatch, count):
    model = clickgate.load(first.root)
    rows = first.joined.select(
        name for name, _ in Workspace.open(first.root).config.log_schema.fields
    ).drop_nulls()
    rows = rows.sample(count, with_replacement=True, seed=0).with_columns(
        pl.col("interests").list.join(" ,"),
        pl.col("user_clicks").cast(pl.Int32),
        site=" " + pl.col("site"),
        device=pl.lit("NULL"),
    )
    rows.write_parquet(first.root / "joined.parquet")
    expected = clickgate.predict(first.root, first.root / "joined.parquet").scores
    lacking = rows.with_columns(ad_category=pl.lit("N/A"))
    np.testing.assert_allclose(model.predict(lacking), expected, atol=1e-6)
    monkeypatch.setattr(pl.DataFrame, "write_parquet", None)
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["criteo", "kuairand"])
def test_on_a_real_log_c_and_go_give_predict_s_scores(shared_data, native_library, tmp_path, preset):
    root, data = tmp_path / preset, shared_data / preset
    clickgate.init(root, preset=preset)
    settings = yaml.safe_load((root / "clickgate.yaml").read_text()) | {"training": {"epochs": 1}}
    settings |= {"pruning": {"epochs": 0.3}}
    (root / "clickgate.yaml").write_text(yaml.safe_dump(settings))
    if preset == "kuairand":
        for entity in ("user", "video"):
            clickgate.ingest(root, data / f"{entity}s.csv.gz", entity=entity)
    clickgate.ingest(root, data / ("train.tsv.gz" if preset == "criteo" else "log.csv.gz"))
    changes = [
        {},
        {"model": "fm-ftrl"},
        *[{"objectives": {"long_view": {}, "is_like": {}}}] * (preset == "kuairand"),
    ]
    workspace = Workspace.open(root)
    fields = workspace.config.log_schema.log_fields
    rows = stored(workspace).tail(3_000).select(name for name, _ in fields).cast(pl.String)
    rows = rows.with_columns(pl.col(name).shuffle(seed) for seed, (name, _) in enumerate(fields))
    odd = [None, "never seen", " 7.0 ", "NULL", "True", "-1", "1e9", "é" * 99, "$1.50"]
    rows = rows.with_columns(
        pl.when((pl.int_range(pl.len()) + shift) % 7 == 0)
        .then(pl.Series(odd * 400)[:3_000])
        .otherwise(name)
        .alias(name)
        for shift, (name, _) in enumerate(fields)
    )
    for change in changes:
        (root / "clickgate.yaml").write_text(yaml.safe_dump(settings | change))
        version = clickgate.train(root).version
        folder, expected = export(root, native_library, version), predicted(root, rows, version=version)
        wanted = np.stack([*expected.objectives.values()], axis=1) if expected.objectives else expected.scores
        np.testing.assert_allclose(scored(folder / "score", rows, *expected.objectives)[0], wanted, atol=1e-4)
        assert expected.scores.std() > 0.02

        (root / "rank.go").write_text(manual.blocks("guides/native.md", "go"))
        subprocess.run(
            ["go", "build", "rank.go"],
            check=True,
            cwd=root,
            env=os.environ | {"GOCACHE": str(tmp_path / "go")},
        )
        columns = [f"{own.name}={','.join(own.fill_null(''))}" for own in rows.head(100)]
        printed = subprocess.run(
            [root / "rank", folder / "model.bundle", *columns], env={}, capture_output=True
        )
        np.testing.assert_allclose(np.array(printed.stdout.split(), float), expected.scores[:100], atol=1e-4)

"""Derived fields, counts on any key and recent clicks: the same everywhere, and never from the future."""

from collections import defaultdict
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import clickgate
from clickgate.config.loading import override
from clickgate.config.schema import LABEL, TIME
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.sources.simulator import START
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.objectives.metrics import auc
from clickgate.serving.bento import smoke
from clickgate.storage import partitions
from clickgate.training.data.dataset import Dataset
from clickgate.training.search.building import train_dense
from clickgate.workflows.workspace import Workspace
from tests.serving import rig
from tests.simulated import as_stored

HOUR, WAIT = timedelta(hours=1), timedelta(minutes=30)
SETTINGS = {
    "clock": "simulated",
    "columns": {"label": "click", "time": "time", "id": "impression_id", "categorical": ["ad", "hour"]},
    "derived": {"hour": "extract(hour from time)"},
}
EVERY_KIND = {
    "columns": {"numeric": ["seen_before"]},
    "derived": {"place": "substr(site, 1, 1)", "seen_before": "array_contains(user_recent, ad)"},
    "entities": {
        "ad": {"key": "ad", "categorical": ["author"]},
        "author": {"key": "author", "counts": {"window": ["2h", "6h"]}},
        "pair": {"key": ["user", "author"], "counts": {"window": "6h"}},
        "place": {"key": "place", "counts": {"window": "6h"}},
        "user": {"key": "user", "recent": {"of": "ad", "last": 3, "window": "6h"}},
    },
}


def new_workspace(folder, changes):
    workspace = Workspace.create(folder, "columns: {label: click, numeric: [x]}\n")
    config = override(override(workspace.config, {"columns": {"numeric": []}} | SETTINGS), changes)
    (folder / "clickgate.yaml").write_text(config.model_dump_json(exclude_unset=True))
    return Workspace.open(folder)


def raw_log(rows, hours, *, users=8, ads=12, seed=0):
    random = np.random.default_rng(seed)
    seconds = np.sort(random.integers(hours * 3600, size=rows))
    return pl.DataFrame(
        {
            "impression_id": [f"{seed}-{row}" for row in range(rows)],
            "time": pl.Series(
                [START + timedelta(seconds=int(second)) for second in seconds], dtype=TIME_TYPE
            ),
            "user": [f"u{number}" for number in random.integers(users, size=rows)],
            "ad": [f"a{number}" for number in random.integers(ads, size=rows)],
            "site": random.choice(["news", "nature", "sport"], rows),
            "click": random.integers(2, size=rows),
            "true_probability": 0.5,
        }
    )


def store(workspace, raw):
    partitions.append(workspace.storage, partitions.LOG, as_stored(raw, workspace.config.log_schema))


def store_authors(workspace, authors, since):
    rows = pl.DataFrame({"ad": list(authors), "author": list(authors.values())})
    partitions.append(
        workspace.storage, partitions.side_table("ad"), rows.with_columns(pl.lit(since).alias(TIME))
    )
    return partitions.last(workspace.ledger, partitions.side_table("ad"))


def joined(workspace, raw):
    schema = workspace.config.log_schema
    return FeastStore(workspace.storage, workspace.config).join(as_stored(raw, schema), schema)


def plain_features(raw, author_at):
    """By loops over the rows. A value is made at each step in which its key had a row, and holds a window."""
    rows = [
        row | {"author": author_at(row["ad"], row["time"]), "place": row["site"][0]} for row in raw.to_dicts()
    ]
    for row in rows:
        row["stamp"] = row["time"].replace(minute=0, second=0) + HOUR + WAIT

    def history(row, keys, hours, among=rows):
        own = [
            o for o in among if o["stamp"] <= row["time"] and all(o[k] == row[k] is not None for k in keys)
        ]
        last = max((other["stamp"] for other in own), default=None)
        is_live = last and row["time"] < last + hours * HOUR
        return [other for other in own if other["stamp"] > last - hours * HOUR] if is_live else None

    found = defaultdict(list)
    for row in rows:
        for name, keys, hours in (
            ("author_clicks_2h", ["author"], 2),
            ("author_clicks_6h", ["author"], 6),
            ("pair_clicks", ["user", "author"], 6),
            ("place_clicks", ["place"], 6),
        ):
            earlier = history(row, keys, hours)
            found[name].append(earlier and float(sum(other["click"] for other in earlier)))
        clicks = history(row, ["user"], 6, [other for other in rows if other["click"]])
        recent = (
            clicks and [o["ad"] for o in sorted(clicks, key=lambda o: (o["time"], o["impression_id"]))][-3:]
        )
        found["user_recent"].append(recent)
        found["seen_before"].append(recent and float(row["ad"] in recent))
        found["hour"].append(str(row["time"].hour))
    return dict(found)


AUTHORS = {f"a{number}": f"w{number % 4}" for number in range(11)}  # one ad has none


@pytest.fixture
def filled(tmp_path):
    workspace, raw = new_workspace(tmp_path, EVERY_KIND), raw_log(300, 20)
    workspace.storage.set_clock(START + 22 * HOUR)
    store_authors(workspace, AUTHORS, START - 99 * HOUR)
    for part in (raw[200:], raw[:90], raw[90:200]):
        store(workspace, part)
        FeastStore(workspace.storage, workspace.config).publish()
    return workspace, raw


def assert_right(workspace, raw, author_at):
    expected = plain_features(raw, author_at)
    assert joined(workspace, raw).select(*expected).to_dict(as_series=False) == expected


@pytest.mark.integration
def test_each_kind_equals_a_plain_loop_also_when_a_side_table_changes_and_changes_back(filled):
    workspace, raw = filled
    quiet = raw_log(20, 1, seed=3).with_columns(pl.col("time") + 20 * HOUR, click=0)
    store(workspace, quiet)
    raw = pl.concat([raw, quiet], how="vertical_relaxed")
    assert_right(workspace, raw, lambda ad, _: AUTHORS.get(ad))
    change = START + 9.5 * HOUR
    sold = store_authors(workspace, {"a0": "w9", "a11": "w1"}, change)
    later = AUTHORS | {"a0": "w9", "a11": "w1"}
    assert_right(workspace, raw, lambda ad, time: (later if time >= change else AUTHORS).get(ad))
    with workspace.ledger.transaction() as connection:
        partitions.remove(connection, [sold])
    assert_right(workspace, raw, lambda ad, _: AUTHORS.get(ad))


@pytest.mark.integration
def test_the_service_predict_and_training_see_the_same_values_and_none_from_the_future(filled):
    workspace, raw = filled
    schema, names = workspace.config.log_schema, [name for name, _ in workspace.config.log_schema.row_fields]
    version, model = rig.add_version(workspace, joined(workspace, raw))
    rig.deploy(workspace, champion=version)
    present = raw_log(20, 1, seed=1).with_columns(time=pl.lit(workspace.now()))
    asked = pl.concat([raw[::10], present])
    expected = joined(workspace, asked)
    assert expected[-20:]["user_recent"].count() and expected[-20:]["pair_clicks"].count()

    planted = raw_log(200, 1, seed=2).with_columns(time=pl.lit(workspace.now()), click=1)
    store(workspace, planted)
    store_authors(workspace, dict.fromkeys(AUTHORS, "planted"), workspace.now() + timedelta(seconds=1))
    assert_frame_equal(joined(workspace, asked), expected)

    asked = asked.drop("click", "true_probability")
    np.testing.assert_allclose(
        clickgate.load(workspace.root).predict(asked),
        model.score(expected),
        atol=1e-6,
    )
    with rig.serving(workspace) as client:
        replies = [
            client.post("/predict", json={"rows": rig.as_json(rows)}) for rows in (asked[:-20], asked[-20:])
        ]
        untimed = client.post("/predict", json={"rows": asked[-20:].drop("time").to_dicts()}).json()
        first, ads = asked.row(-1, named=True), [{"ad": f"a{number}"} for number in range(12)]
        context = {name: first[name] for name in ("user", "site")}
        ranked = client.post("/rank", json={"context": context, "candidates": ads}).json()
        client.server.log.flush()
    assert_frame_equal(rig.stored(workspace).select(names).head(asked.height), expected.select(names))
    assert untimed["scores"] == replies[1].json()["scores"] and not untimed["degraded"]
    candidates = present[-1:].drop("ad").join(pl.DataFrame(ads), how="cross")
    scores = model.score(
        FeastStore(workspace.storage, workspace.config).join(as_stored(candidates, schema), schema)
    )
    np.testing.assert_allclose(
        [one["score"] for one in ranked["candidates"]], np.sort(scores)[::-1], atol=1e-6
    )


@pytest.mark.integration
def test_a_bento_that_stands_alone_computes_them_too(filled):
    workspace, raw = filled
    version, _ = rig.add_version(workspace, joined(workspace, raw))
    assert smoke.build_and_try(workspace.storage, workspace.config, version, pinned=True)


def by_hour(raw, random):
    return raw["time"].dt.hour().to_numpy() % 2 == 0


def by_user_and_author(raw, random):
    """Every pair has a liking of its own, which neither the user nor the author shows alone."""
    likes = random.random((42, 4)) < 0.5
    return likes[raw["user"].str.slice(1).cast(int), raw["ad"].str.slice(1).cast(int) % 4]


def by_taste(raw, random):
    """Each user has two favourite ads, and every ad is the favourite of as many users."""
    return (
        raw["user"].str.slice(1).cast(int).to_numpy() % 6 == raw["ad"].str.slice(1).cast(int).to_numpy() % 6
    )


@pytest.mark.integration
@pytest.mark.parametrize(
    ("is_liked", "changes"),
    [
        (by_hour, {}),
        (by_user_and_author, {"entities": {name: EVERY_KIND["entities"][name] for name in ("ad", "pair")}}),
        (
            by_taste,
            {
                "entities": {"user": {"key": "user", "recent": {"of": "ad", "last": 4}}},
                "derived": {"seen_before": EVERY_KIND["derived"]["seen_before"]},
                "columns": {"numeric": ["seen_before"]},
            },
        ),
    ],
    ids=["derived", "counts by a composite key", "recent"],
)
def test_a_model_finds_a_signal_that_only_the_new_kind_carries(tmp_path, is_liked, changes):
    random, raw = np.random.default_rng(0), raw_log(16_000, 48, users=42)
    raw = raw.with_columns(
        click=(random.random(raw.height) < np.where(is_liked(raw, random), 0.9, 0.03)).astype(int)
    )

    def reached(folder, settings):
        workspace = new_workspace(folder, settings | {"model": "fwfm"})
        store(workspace, raw)
        if "ad" in workspace.config.entities:
            store_authors(workspace, {f"a{number}": f"w{number % 4}" for number in range(12)}, START)
        rows, schema = joined(workspace, raw), workspace.config.log_schema
        dataset = Dataset.write(folder / "data", schema, [rows[:12_000]], [rows[12_000:14_000]])
        model = train_dense(dataset, workspace.config, folder / "model")
        return auc(rows[14_000:][LABEL].to_numpy(), model.score(rows[14_000:]))

    assert reached(tmp_path / "without", {"columns": {"categorical": ["ad"]}}) < 0.62
    assert reached(tmp_path / "with", changes) > 0.75

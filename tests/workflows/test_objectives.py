"""Clicks, likes, watch time and late purchases through the whole loop, at default training settings."""

import json
import shutil
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import clickgate
from clickgate.config.changes import rewritten
from clickgate.config.loading import override
from clickgate.errors import InputError
from clickgate.ingestion.sources import simulated_outcomes as outcomes
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.scoring.engines import onnx_session
from clickgate.scoring.onnx.description import Description, feeds
from clickgate.storage import partitions
from clickgate.training.data.split import choose_boundaries
from clickgate.workflows import approving, promoting
from clickgate.workflows.workspace import Workspace
from tests.serving import rig

pytestmark = pytest.mark.integration

DAY, HOUR = timedelta(days=1), timedelta(hours=1)
END = START + 12 * DAY
NAMES = ["click", "like", "watch", "bought"]
HIDDEN = [outcomes.BOUGHT_TIME, outcomes.TRUE_LIKE, outcomes.TRUE_PURCHASE, TRUE_PROBABILITY]


def simulated(since, span, rows):
    found = outcomes.with_outcomes(Simulator().impressions(since, span, rows))
    watch = np.random.default_rng(rows).gamma(4, 2 + 20 * found[TRUE_PROBABILITY].to_numpy())
    return found.with_columns(watch=watch.round(1))


def edit(root, **changes):
    path = root / "clickgate.yaml"
    path.write_bytes(rewritten(path.read_bytes(), changes))


def deliver(root, rows, name, **options):
    rows.write_csv(root / name)
    report = clickgate.ingest(root, root / name, **options)
    assert not (report.refused or report.quarantined)
    return report


def without_bento(monkeypatch):
    monkeypatch.setattr(promoting, "prove", lambda *_: None)


@pytest.fixture(scope="module")
def first(make_workspace):
    objectives = {"like": {}, "watch": {"task": "regression"}, "bought": {"after": "click", "wait": "7d"}}
    workspace = make_workspace(
        entities={}, objectives=objectives, clock="simulated", training={"where": "country <> 'country-11'"}
    )
    workspace.storage.set_clock(END)
    rows = simulated(START, END - START, 60_000)
    deliver(workspace.root, rows.drop(HIDDEN), "log.csv")
    deliver(workspace.root, outcomes.purchases_by(rows, END), "bought.csv", objective="bought")
    judged = clickgate.train(workspace.root)
    assert judged.verdict == "pass", judged.summary
    clickgate.promote(workspace.root, "v1")
    return SimpleNamespace(root=workspace.root, rows=rows, judged=judged)


@pytest.fixture
def root(first, tmp_path):
    return shutil.copytree(first.root, tmp_path / "workspace")


def test_every_objective_is_learned_and_judged_and_the_slow_one_holds_nothing_back(first, cli):
    results, later, workspace = (
        first.judged.objectives,
        simulated(END, DAY, 20_000),
        Workspace.open(first.root),
    )
    later.write_csv(file := first.root / "later.csv")
    scores = clickgate.predict(first.root, file).objectives
    in_time = ((later[outcomes.BOUGHT_TIME] - later["time"]) <= 7 * DAY).sum()

    assert list(results) == NAMES
    assert first.judged.sparsity.keys() == {"D", "R", "F"}
    assert np.corrcoef(scores["like"], later[outcomes.TRUE_LIKE])[0, 1] > 0.7
    assert np.corrcoef(scores["bought"], later[outcomes.TRUE_PURCHASE])[0, 1] > 0.6
    assert scores["click"] @ scores["bought"] == pytest.approx(in_time, rel=0.15)
    assert scores["watch"].mean() == pytest.approx(later["watch"].mean(), rel=0.03)
    clicks_alone = override(workspace.config, {"objectives": dict.fromkeys(NAMES[1:])})
    assert choose_boundaries(workspace.storage, workspace.config) == choose_boundaries(
        workspace.storage, clicks_alone
    )

    evaluated = clickgate.evaluate(first.root, file).objectives
    assert evaluated["like"].rows == (later["country"] != "country-11").sum()
    assert (evaluated["like"].auc > 0.65, evaluated["bought"].rows) == (True, 0)
    assert "watch" in cli("-C", first.root, "evaluate", file).stdout
    printed = cli("-C", first.root, "predict", file, "--objective", "like").stdout
    np.testing.assert_allclose(np.array(printed.split(), float), scores["like"], rtol=1e-6)
    with pytest.raises(InputError, match="choose from click, like, watch, bought"):
        clickgate.predict(first.root, file, objective="likes")


def test_the_service_predict_and_the_export_agree_on_every_objective(root):
    rows = simulated(END, HOUR, 300).drop(*HIDDEN, "click", "like", "watch")
    rows.write_csv(root / "rows.csv")
    predicted = clickgate.predict(root, root / "rows.csv").objectives
    exported = clickgate.export(root, "v1", root / "model.onnx")
    described = Description.model_validate_json(exported.description.read_bytes())
    cells = rows.with_columns(pl.col("interests").str.split(",")).to_dicts()
    by_onnx = onnx_session(exported.file.read_bytes()).run(None, feeds(described.inputs, cells))
    with rig.serving(Workspace.open(root)) as client:
        served = client.post("/predict", json={"rows": rig.as_json(rows)}).json()

    assert (list(served["objectives"]), described.objectives) == (NAMES, NAMES[1:])
    assert served["scores"] == served["objectives"]["click"]
    for name, own in zip(NAMES, by_onnx, strict=True):
        np.testing.assert_allclose(served["objectives"][name], predicted[name], atol=1e-4)
        np.testing.assert_allclose(own, predicted[name], atol=1e-4)
    assert clickgate.load(root).predict(rows, "bought") == pytest.approx(predicted["bought"])


def test_rank_follows_an_edit_of_the_blend_and_a_canary_tries_another(root, monkeypatch):
    without_bento(monkeypatch)
    candidates = [{"ad_id": f"ad-{n}", "bid": 1 + n % 3} for n in range(30)]

    with rig.serving(Workspace.open(root)) as client:

        def ranked(user="user-1", candidates=candidates):
            client.server.follower.poll()
            return client.post("/rank", json={"context": {"user_id": user}, "candidates": candidates}).json()

        def is_ordered_by(reply, value):
            values = [value(bid=one["candidate"]["bid"], **one["objectives"]) for one in reply["candidates"]]
            return [one["value"] for one in reply["candidates"]] == pytest.approx(sorted(values)[::-1])

        assert is_ordered_by(ranked(), lambda click, **_: click)
        edit(root, rank_by="click * bought * bid")
        assert is_ordered_by(ranked(), lambda click, bought, bid, **_: click * bought * bid)
        assert ranked(candidates=[{"ad_id": "ad-1"}])["field"] == "rank_by"

        clickgate.promote(root, "v1", canary=0.5, rank_by="click + 10 * like")
        tried = [
            is_ordered_by(ranked(f"user-{n}"), lambda click, like, **_: click + 10 * like) for n in range(40)
        ]
        assert 10 < sum(tried) < 30
        assert clickgate.rollback(root).canary_rank_by is None
        assert [change.text for change in clickgate.history(root)[1:]] == [
            "v1 became the canary, on 50% of traffic, ranking by click + 10 * like",
            "The canary v1 ended; automatic promotion was paused",
        ]

        edit(root, objectives={"follow": {}}, rank_by="click + follow")
        assert (reply := ranked())["degraded"]
        assert is_ordered_by(reply, lambda click, **_: click)


def test_a_blend_is_put_to_a_person_like_a_version(root, monkeypatch):
    without_bento(monkeypatch)
    asked = approving.propose(root, "first", "v1", canary=0.1, rank_by="click + like")
    assert asked.question == "Serve v1 as canary on 10% of traffic, ranking by click + like?"
    declined = approving.reject(root, "first", actor="ana")
    assert (declined.champion, declined.canary) == ("v1", None)
    for asker, blend in (("second", "click + like"), ("third", "click + 2 * like")):
        approving.propose(root, asker, "v1", canary=0.1, rank_by=blend)
        assert approving.approve(root, asker, actor="ana").canary_rank_by == blend


def test_feedback_labels_served_rows_and_monitoring_and_the_experiment_show_each_objective(
    root, monkeypatch, cli
):
    without_bento(monkeypatch)
    workspace = Workspace.open(root)
    clickgate.promote(root, "v1", canary=0.5, rank_by="click + like")

    def hour(number, client, likes=lambda rows: rows["like"]):
        rows = simulated(END + number * HOUR, HOUR, 6_000)
        workspace.storage.set_clock(END + number * HOUR)
        rows = rows.with_columns(like=likes(rows), part=pl.col("user_id").hash() % 300)
        for part in rows.partition_by("part"):
            asked = rig.as_json(part.drop(*HIDDEN, "click", "like", "watch", "part"))
            client.post("/predict", json={"rows": asked}).raise_for_status()
        for _, part in rows.group_by(pl.col("time").dt.truncate("1m"), maintain_order=True):
            clicked, liked = (
                part.filter(pl.col(name) == 1)["impression_id"].to_list() for name in ("click", "like")
            )
            events = {"like": liked, "watch": dict(part["impression_id", "watch"].rows())}
            body = {"shown": part["impression_id"].to_list(), "clicked": clicked, "events": events}
            reply = client.post("/feedback", json=body | {"time": part["time"].max().isoformat()})
            assert reply.json()["events"] == {"like": len(liked), "watch": part.height}
        client.server.log.flush()

    with rig.serving(workspace) as client:
        hour(0, client)
        hour(1, client, likes=lambda rows: rows["like"].shuffle(0))
        for events, cause in (
            ({"likes": ["x"]}, "lists like, watch, bought"),
            ({"watch": ["x"]}, "a number for each"),
        ):
            assert cause in client.post("/feedback", json={"events": events}).json()["error"]
    workspace.storage.set_clock(END + 3 * HOUR)
    sound, spoiled = clickgate.monitor(root).windows

    assert sound.champion.objectives["like"].quality.auc > 0.65
    assert sound.champion.objectives["watch"].quality.rmse < 15
    assert [alert.column for alert in sound.alerts if alert.column in NAMES] == []
    assert ("auc", "like") in [(alert.kind, alert.column) for alert in spoiled.alerts]
    compared = clickgate.experiment(root).objectives
    assert compared["like"].lift.low < 0 < compared["like"].lift.high
    assert compared["watch"].champion == pytest.approx(25, rel=0.3)
    assert "bought: too few users or events to compare yet" in cli("-C", root, "experiment").stdout
    assert len(partitions.stored(workspace.ledger, partitions.events("like"))) == 1, "its files were merged"


def test_a_routine_retrain_learns_the_purchases_that_came_late_and_erasing_reaches_them(first, root):
    workspace, later = Workspace.open(root), simulated(END, 2 * DAY, 12_000)
    workspace.storage.set_clock(END + 2 * DAY)
    # The ad is not shown again, so only late events can tell the model that its buyers took their time.
    clicked = first.rows.filter(
        pl.col("ad_id") == "ad-3",
        pl.col("click") == 1,
        pl.col("time").is_between(END - 5 * DAY, END - 3 * DAY),
    )
    surge = clicked.select("impression_id", pl.lit(END + DAY).alias(outcomes.BOUGHT_TIME))
    later = later.filter(pl.col("ad_id") != "ad-3")
    usual = outcomes.purchases_by(pl.concat([first.rows, later]), END + 2 * DAY)
    deliver(root, later.drop(HIDDEN), "later.csv")
    (batch,) = deliver(root, pl.concat([usual, surge]), "more.csv", objective="bought").batches

    judged = clickgate.train(root)

    assert (judged.continued_from, judged.verdict) == ("v1", "pass"), judged.summary
    before, after = (
        clickgate.load(root, name).predict(clicked.drop(HIDDEN), "bought").mean() for name in ("v1", "v2")
    )
    assert after > 1.25 * before

    user = clicked["user_id"][0]
    clickgate.erase(root, "user_id", user, reason="asked")
    stored = rig.stored(workspace, partitions.events("bought"))["_id"]
    assert not stored.is_in(first.rows.filter(pl.col("user_id") == user)["impression_id"].implode()).any()
    clickgate.remove(root, batch.id, reason="wrong")
    assert [bool(clickgate.verdict(root, name).marks) for name in ("v1", "v2")] == [False, True]


def test_try_and_explain_show_each_objective(root, cli):
    explained = json.loads(cli("-C", root, "explain", "--objective", "bought", "--json").stdout)
    tried = clickgate.try_settings(root, {"model": "lr"}, dense=True)

    assert list(explained["objectives"]) == NAMES
    assert explained["importance"] == explained["objectives"]["bought"]
    assert next(iter(explained["importance"])) == "ad_id"
    assert [one.gain is not None for one in tried.trials[0].objectives.values()] == [True] * 3
    with pytest.raises(InputError, match="fm-ftrl learns one objective"):
        clickgate.update(root)


def test_init_proposes_the_outcomes_that_it_found(first, tmp_path):
    bought = pl.col(outcomes.BOUGHT_TIME).is_not_null()
    first.rows.head(20_000).with_columns(purchase=bought).drop(HIDDEN).rename(
        {"watch": "watch_time"}
    ).write_csv(tmp_path / "log.csv")

    made = clickgate.init(tmp_path / "new", source=tmp_path / "log.csv", objectives=["like"])

    assert list(Workspace.open(made.workspace).config.objectives) == ["like"]
    assert made.proposal.possible_objectives == {
        "watch_time": {"task": "regression"},
        "purchase": {"after": "click"},
    }
    assert "#   purchase: {after: click}" in made.config.read_text()

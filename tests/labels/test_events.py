"""Further objectives' labels, from columns and from files of events."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from clickgate.config.loading import override
from clickgate.config.schema import ID, TIME, Field
from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion import storing
from clickgate.ingestion.sources.simulated_outcomes import BOUGHT_TIME, purchases_by, with_outcomes
from clickgate.ingestion.sources.simulator import START, Simulator
from clickgate.labels.events.delays import estimate
from clickgate.objectives import objectives_of
from clickgate.objectives.maturity import as_measured
from clickgate.storage import partitions
from clickgate.training.data.split import rows_between
from clickgate.training.data.stored_columns import require_usable
from clickgate.workflows import batches

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("without_checks")]

DAY = timedelta(days=1)
END = START + 40 * DAY
BOUGHT = {"bought": {"after": "click", "wait": "30d"}}


@pytest.fixture(scope="module")
def world():
    return with_outcomes(Simulator().impressions(START, END - START, 120_000))


def deliver(workspace, rows, name, **options):
    (path := workspace.root / name).parent.mkdir(parents=True, exist_ok=True)
    rows.write_csv(path)
    return storing.ingest(workspace.storage, workspace.config, [str(path)], **options)


def measured(workspace, name):
    config, stored = workspace.config, partitions.stored(workspace.ledger, partitions.LOG)
    rows = rows_between(workspace.storage, config, stored, config.log_schema, START, END)
    objective = objectives_of(config.log_schema).named(name)
    return as_measured(objective, rows).select(ID, TIME, label=objective.column, weight="_weight")


def rate(rows):
    return (rows["label"] * rows["weight"]).sum() / rows["weight"].sum()


def final_rate(world, since):
    return world.filter(pl.col("time") >= since, pl.col("click") == 1)[BOUGHT_TIME].is_not_null().mean()


def test_young_rows_give_the_rate_that_they_will_have_and_a_missing_file_does_not_lower_it(
    make_workspace, world
):
    workspace, events = make_workspace(entities={}, objectives=BOUGHT), purchases_by(world, END)
    deliver(workspace, world.drop(BOUGHT_TIME), "log.csv")
    log = partitions.stored(workspace.ledger, partitions.LOG)
    is_missing = pl.col(BOUGHT_TIME).is_between(END - 9 * DAY, END - 6 * DAY)
    deliver(workspace, events.filter(~is_missing), "some.csv", objective="bought")
    around_the_gap = measured(workspace, "bought").filter(pl.col(TIME) >= END - 14 * DAY)

    deliver(workspace, events.filter(is_missing), "late.csv", objective="bought")
    again = deliver(workspace, events.reverse(), "again.csv", objective="bought")
    young = measured(workspace, "bought").filter(pl.col(TIME) >= END - 14 * DAY)

    truth = final_rate(world, END - 14 * DAY)
    assert young.filter(pl.col("weight") > 0)["label"].sign().mean() < 0.75 * truth
    assert rate(young) == pytest.approx(truth, rel=0.05)
    assert rate(around_the_gap) == pytest.approx(truth, rel=0.08)
    assert around_the_gap.filter(pl.col(TIME).is_between(END - 9 * DAY, END - 6 * DAY))["weight"].sum() == 0
    assert (again.rows, again.duplicates) == (0, events.height)
    assert partitions.stored(workspace.ledger, partitions.LOG) == log, "no event rewrites the log"


def test_a_new_campaign_with_slow_buyers_is_not_underrated_nor_one_with_quick_buyers_overrated(
    make_workspace, world
):
    random, is_young = np.random.default_rng(0), pl.col("time") >= END - 10 * DAY
    drawn = pl.Series(random.choice(["slow", "quick", "usual"], world.height, p=[0.4, 0.2, 0.4]))
    rows = world.with_columns(ad_id=pl.when(is_young).then(drawn).otherwise("ad_id"), click=1)
    power = rows["ad_id"].replace_strict({"slow": 2.0, "quick": 0.3}, default=1.0).to_numpy()
    seconds = 30 * 86_400 * random.random(rows.height) ** (5 / power)
    bought = pl.col("time") + pl.duration(seconds=pl.lit(seconds.astype(int)))
    rows = rows.with_columns(
        pl.when(pl.Series(random.random(rows.height) < 0.5)).then(bought).alias(BOUGHT_TIME)
    )
    workspace = make_workspace(entities={}, objectives=BOUGHT)
    deliver(workspace, rows.drop(BOUGHT_TIME), "log.csv")
    deliver(workspace, purchases_by(rows, END), "events.csv", objective="bought")

    found = measured(workspace, "bought").join(rows.select(pl.col("impression_id").alias(ID), "ad_id"), on=ID)

    for campaign in ("slow", "quick", "usual"):
        assert rate(found.filter(ad_id=campaign)) == pytest.approx(0.5, rel=0.06), campaign
    assert found.filter(ad_id="slow")["label"].sign().mean() < 0.25


def test_a_column_that_says_nothing_of_the_delay_gets_no_factor():
    random, fields = np.random.default_rng(0), [Field("user", "categorical"), Field("price", "numeric")]
    for _ in range(50):
        delays, ages = random.random(4_000) ** 5, random.random(4_000)
        rows = pl.DataFrame({"user": random.zipf(1.3, 4_000).astype(str), "price": random.random(4_000)})
        seen = delays < ages
        assert not estimate(delays[seen], ages[seen], rows.filter(seen), fields).factors


def test_an_event_with_a_time_far_ahead_does_not_make_young_rows_seem_old(make_workspace, world):
    workspace, events = make_workspace(entities={}, objectives=BOUGHT), purchases_by(world, END)
    deliver(workspace, world.drop(BOUGHT_TIME), "log.csv")
    stray = events.tail(1).with_columns(pl.col(BOUGHT_TIME) + 20 * DAY, impression_id=pl.lit("stray"))
    deliver(workspace, pl.concat([events, stray]), "events.csv", objective="bought")

    young = measured(workspace, "bought").filter(pl.col(TIME) >= END - 14 * DAY)

    assert rate(young) == pytest.approx(final_rate(world, END - 14 * DAY), rel=0.05)


def test_an_objective_is_added_for_stored_rows_and_rows_without_its_column_say_nothing(make_workspace, world):
    workspace, rows = make_workspace(entities={}), world.head(4_000)
    bought = pl.when(pl.col("click") == 1).then(pl.col(BOUGHT_TIME).is_not_null())
    deliver(workspace, rows.head(2_000).drop("like"), "old.csv")
    deliver(workspace, rows.tail(2_000).rename({"like": "Like"}).with_columns(bought=bought), "new.csv")

    workspace = workspace.with_config(override(workspace.config, {"objectives": {"like": {}, **BOUGHT}}))

    assert measured(workspace, "like")["weight"].to_list() == [0] * 2_000 + [1] * 2_000
    assert rate(measured(workspace, "like")) == pytest.approx(rows.tail(2_000)["like"].mean())
    assert rate(measured(workspace, "bought")) == pytest.approx(rows.tail(2_000).select(bought.mean()).item())


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (pl.lit(None, pl.String), "no stored row has that column"),
        (pl.col("price"), "Set its `task: regression`"),
        (pl.when(pl.col("like") == 1).then(1), "either 1 or empty"),
    ],
)
def test_a_stored_column_that_holds_no_labels_is_refused_before_training(make_workspace, world, cells, cause):
    workspace = make_workspace(entities={})
    deliver(workspace, world.head(1_000).with_columns(cells.alias("saved")), "log.csv")

    with pytest.raises(InputError, match=cause):
        require_usable(workspace.storage, override(workspace.config, {"objectives": {"saved": {}}}))


def test_a_row_with_a_wrong_label_is_quarantined_with_its_cause(make_workspace, world):
    workspace = make_workspace(entities={}, objectives={"like": {}})
    rows = world.head(100).with_columns(world.head(100)["like"].cast(pl.String).scatter(7, "maybe"))

    (batch,) = deliver(workspace, rows, "log.csv").batches

    assert (batch.rows, batch.quarantined) == (99, 1)


def test_counts_of_an_objective_follow_its_events_and_see_the_rows_that_training_leaves_out(
    make_workspace, world
):
    counts = {"window": "40d", "step": "1d", "objectives": ["like", "bought"]}
    workspace = make_workspace(
        entities={"user": None, "ad": None, "site": {"key": "site", "counts": counts}},
        objectives={"like": {}, "bought": {"after": "click", "wait": "2d"}},
        training={"where": "device = 'device-0'"},
    )
    rows, asked = world.head(30_000), START + 9 * DAY
    deliver(workspace, rows.drop(BOUGHT_TIME), "log.csv")
    events = purchases_by(rows, asked + DAY)

    def counted():
        frame = pl.DataFrame({"site": ["site-0"], TIME: [asked + timedelta(hours=1)]})
        store = FeastStore(workspace.storage, workspace.config)
        return store.join(frame, workspace.config.log_schema).row(0, named=True)

    deliver(
        workspace, events.head(events.height // 2), "incoming/events/bought/first.csv", objective="bought"
    )
    counted()
    events.tail(-(events.height // 2)).write_csv(workspace.root / "incoming/events/bought/second.csv")
    (second,) = storing.ingest(workspace.storage, workspace.config, []).batches[-1:]
    found = counted()

    own = rows.filter(pl.col("site") == "site-0")
    due = own.filter(pl.col("time").is_between(events[BOUGHT_TIME][0], asked - 2 * DAY))
    assert found["site_like_count"] == own.filter(pl.col("time") < asked)["like"].sum()
    assert found["site_bought_count"] == pytest.approx((due[BOUGHT_TIME] - due["time"] <= 2 * DAY).sum())
    assert measured(workspace, "like").height == (rows["device"] == "device-0").sum()
    batches.remove(workspace, second.id, reason="wrong")
    assert counted()["site_bought_count"] < found["site_bought_count"]

"""The leak checks name columns that give the label away, whatever they are called, and no sound column."""
# ruff: noqa: E501 (one case a line)

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

from clickgate.config.schema import LABEL, WEIGHT, Columns, Schema
from clickgate.evaluation.evidence import Holdout
from clickgate.evaluation.suspicions.outcomes import find_outcomes
from clickgate.evaluation.suspicions.side_tables import find_leaks
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.ingestion.values.cells import TYPES
from tests.simulated import as_stored, plain_config

ROWS, DAYS = 20_000, timedelta(days=2)
RANDOM = np.random.default_rng(5)
CHANCE, OTHER_CHANCE, SECONDS = RANDOM.random(ROWS), RANDOM.random(ROWS), RANDOM.lognormal(3, 1, ROWS)
CLICKED = RANDOM.random(ROWS) < 0.1
PICK = (CHANCE * 3).astype(int)
SETTING = {"numeric": "numeric", "categorical": "categorical", "multi": "multi", "vector": "vectors", "sparse": "sparse"}  # fmt: skip


def either(if_clicked, otherwise, where=CLICKED):
    sides = (
        side if isinstance(side, list | np.ndarray) else [side] * ROWS for side in (if_clicked, otherwise)
    )
    return [first if chosen else second for chosen, first, second in zip(where, *sides, strict=True)]


OUTCOMES = {
    "a number that only a click fills": ("numeric", either(SECONDS, None)),
    "a number that is zero without a click": ("numeric", either(SECONDS, 0.0)),
    "a number that is far larger after a click": ("numeric", either(SECONDS * 20, SECONDS)),
    "an amount that one click in twenty fills": ("numeric", either(SECONDS, -1.0, CLICKED & (CHANCE < 0.05))),
    "a number that a third of the clicks fill, some of them lost": ("numeric", either(SECONDS, None, (CLICKED & (CHANCE < 0.33)) | (CHANCE > 0.999))),
    "a number that every click and half of the others fill": ("numeric", either(SECONDS, 0.0, CLICKED | (CHANCE < 0.5))),
    "a flag that only a non-click sets": ("categorical", either("no", "yes", CLICKED | (CHANCE < 0.1))),
    "one of a few actions": ("categorical", either(np.array(["open", "like", "share"])[PICK], np.array(["skip", "hover", "hide"])[PICK])),
    "an order id on some clicks": ("categorical", either([str(n) for n in range(ROWS)], "none", CLICKED & (CHANCE < 0.1))),
    "whole seconds as categories": ("categorical", either((SECONDS + 90).astype(int).clip(0, 150).astype(str), SECONDS.astype(int).clip(0, 80).astype(str))),
    "a list that only a click fills": ("multi", either([[f"page-{n % 500}"] for n in range(ROWS)], None)),
    "a list of events": ("multi", either([["view", "buy"]] * ROWS, [["view", "leave"]] * ROWS, CLICKED & (CHANCE < 0.2))),
    "a vector's third number": ("vector", [[a, b, c] for a, b, c in zip(CHANCE, OTHER_CHANCE, either(SECONDS * 50, SECONDS), strict=True)]),
    "a sparse column's name": ("sparse", [[{"name": f"f{n % 9}", "value": 1.0}, {"name": "f99" if click else "f98", "value": 2.0}] for n, click in enumerate(CLICKED)]),
}  # fmt: skip


def outcomes_among(kind, cells, labels=CLICKED, weights=1.0, task="binary"):
    named = {"numeric": ("noise",)}
    named[SETTING[kind]] = (*named.get(SETTING[kind], ()), "x")
    rows = pl.DataFrame(
        {"x": pl.Series(cells, dtype=TYPES[kind]), "noise": OTHER_CHANCE, LABEL: labels * 1.0}
    )
    rows = rows.with_columns(pl.Series(WEIGHT, np.broadcast_to(weights, ROWS).copy()))
    return list(find_outcomes([Holdout(rows, Schema(task=task, columns=Columns(label="y", **named)))]))


@pytest.mark.parametrize("case", OUTCOMES)
def test_an_outcome_of_any_kind_is_named(case):
    assert outcomes_among(*OUTCOMES[case]) == ["x"]


def test_an_outcome_is_named_among_sampled_non_clicks_and_for_a_quantity():
    some = OUTCOMES["an amount that one click in twenty fills"]
    assert outcomes_among(*some, weights=np.where(CLICKED, 1.0, 50.0)) == ["x"]
    assert outcomes_among("numeric", SECONDS * (1 + CHANCE / 9), SECONDS, task="regression") == ["x"]
    assert outcomes_among("numeric", SECONDS * np.exp(2 * CHANCE), SECONDS, task="regression") == []


@pytest.mark.parametrize("kind", SETTING)
def test_a_column_without_any_value_is_not_named(kind):
    assert outcomes_among(kind, [None] * ROWS) == outcomes_among(kind, [None] * ROWS, CHANCE < 0.97) == []
    table = pl.Series("x", [None] * 60, TYPES[kind]).to_frame()
    assert find_leaks(table, (CHANCE * 60).astype(int), CLICKED * 1.0, np.ones(ROWS), are_clicks=True) == {}


def test_strong_columns_that_are_known_beforehand_are_not_named():
    item = (CHANCE * 60).astype(int)
    by_item = OTHER_CHANCE[::-1] < expit(np.random.default_rng(1).normal(-1, 3, 60))[item]
    assert outcomes_among("categorical", item.astype(str), by_item) == []
    by_score = OTHER_CHANCE[::-1] < expit(-3 + 1.4 * (np.log(SECONDS) - 3))
    assert outcomes_among("numeric", SECONDS, by_score) == []
    assert outcomes_among("categorical", PICK.astype(str), CLICKED & (PICK > 0)) == [], "one is never clicked"


@pytest.mark.parametrize("click_rate", [0.01, 0.4])
def test_a_few_rows_that_were_all_clicked_by_chance_name_no_column(click_rate):
    clicked = CHANCE[::-1] < click_rate
    few = np.isin(np.arange(ROWS), np.flatnonzero(clicked)[:2])
    assert outcomes_among("numeric", either(SECONDS, None, few), clicked) == []
    rare_tags = np.random.default_rng(0).integers(ROWS // 2, size=(ROWS, 2)).astype(str).tolist()
    assert outcomes_among("multi", rare_tags, clicked) == []


def totals(rows, key):
    clicks = pl.sum("click")
    return rows.group_by(key).agg(
        shown=pl.len(),
        total=clicks,
        rate=pl.mean("click"),
        smoothed=(clicks + 1) / (pl.len() + 8),
        logarithm=(clicks + 1).log(),
        spelled=clicks.cast(pl.String),
        sites=pl.col("site").filter(click=1),
    )


def leaks_in(table, log, key, label="click"):
    values = log.select(key).unique().sort(key).join(table, on=key, how="left", maintain_order="left")
    values = values.drop(key).with_columns(pl.selectors.numeric().cast(pl.Float64))
    keys, labels = log[key].rank("dense").to_numpy().astype(np.int64) - 1, log[label].to_numpy() * 1.0
    return set(find_leaks(values, keys, labels, np.ones(log.height), are_clicks=label == "click"))


LOG = Simulator().impressions(START, DAYS, 30_000)
EARLIER = Simulator().impressions(START - 9 * DAYS, 9 * DAYS, 90_000)
SPANS = {"the log": LOG, "its start": LOG[:12_000], "its end": LOG[-7_500:], "the log and as much before it": pl.concat([EARLIER[-30_000:], LOG])}  # fmt: skip


@pytest.mark.parametrize("key", ["user_id", "ad_id"])
@pytest.mark.parametrize("span", SPANS)
def test_totals_and_rates_that_hold_rows_of_the_log_are_named(span, key):
    table = totals(SPANS[span], key)
    assert leaks_in(table, LOG, key) == set(table.columns) - {key, "shown"}


def test_users_totals_are_named_although_three_quarters_of_them_are_from_before_the_log():
    assert leaks_in(totals(pl.concat([EARLIER, LOG]), "user_id"), LOG, "user_id") >= {
        "total",
        "rate",
        "smoothed",
    }


def test_a_mean_rating_is_named():
    rated = LOG.with_columns(stars=pl.Series(RANDOM.normal(3, 1, LOG.height)) + 4 * pl.col(TRUE_PROBABILITY))
    table = rated.group_by("ad_id").agg(mean=pl.mean("stars"), truth=pl.mean(TRUE_PROBABILITY))
    assert leaks_in(table, rated, "ad_id", "stars") == {"mean"}


def test_rates_that_are_even_by_design_are_no_leak():
    """Each click was given two non-clicks of the same user."""
    users = np.repeat(RANDOM.zipf(1.3, 8_000) % 2_000, 3)
    log = pl.DataFrame({"user": users, "click": np.tile([1, 0, 0], 8_000)})
    assert (
        leaks_in(log.group_by("user").agg(activity=pl.len(), age=pl.first("user") % 50), log, "user") == set()
    )


def named_in_sound_world(seed):
    """Its side tables hold totals from before the log, and the mean true probability of each key's rows."""
    schema = plain_config().log_schema
    random = np.random.default_rng(seed)
    world = Simulator(seed, users=int(random.choice([300, 3_000, 20_000])), ads=int(random.choice([40, 800])))
    log = world.impressions(START, DAYS, int(random.choice([3_000, 10_000, 30_000])))
    earlier = world.impressions(START - DAYS, DAYS, 20_000)
    chance = expit(logit(log[TRUE_PROBABILITY].to_numpy()) + random.choice([-2, 0, 1.5]))
    log = log.with_columns(
        pl.Series(TRUE_PROBABILITY, chance), click=(random.random(log.height) < chance).astype(np.int8)
    )
    rows = as_stored(log, schema)
    found = set(find_outcomes([Holdout(rows[-log.height // 5 :], schema), Holdout(rows, schema)]))
    for key in ("user_id", "ad_id"):
        truth = log.group_by(key).agg(truth=pl.mean(TRUE_PROBABILITY), country=pl.first("country"))
        found |= leaks_in(truth.join(totals(earlier, key), on=key, how="left"), log, key)
    return found


@pytest.mark.parametrize("worlds", [5, pytest.param(300, marks=pytest.mark.slow)])
def test_at_most_one_sound_world_in_a_hundred_is_held(worlds):
    held = {seed: found for seed in range(worlds) if (found := named_in_sound_world(seed))}
    print(f"{len(held)} of {worlds} sound worlds were held: {held}")
    assert len(held) <= worlds // 100


@pytest.mark.integration
def test_on_real_logs_only_kuairands_outcomes_are_named(shared_data):
    def outcomes(log, label, numeric=(), categorical=()):
        kinds = dict.fromkeys(numeric, pl.Float64) | dict.fromkeys(categorical, pl.String)
        rows = log.sample(40_000, seed=0).cast(kinds).rename({label: LABEL})
        columns = Columns(label=label, numeric=numeric, categorical=categorical)
        return set(find_outcomes([Holdout(rows, Schema(columns=columns))]))

    frappe = pl.read_csv(shared_data / "frappe/train.csv.gz")
    assert outcomes(frappe, "label", categorical=frappe.columns[1:]) == set()
    log = pl.read_csv(shared_data / "kuairand/log.csv.gz").sort("time_ms")
    numbers = ("duration_ms", "hourmin", "play_time_ms", "long_view", "comment_stay_time")
    assert outcomes(log, "is_click", numbers, ("user_id", "video_id", "tab")) == set(numbers[2:])
    log = log.rename({"is_click": "click"})
    for name, key in (("users", "user_id"), ("videos", "video_id")):
        table = pl.read_csv(shared_data / f"kuairand/{name}.csv.gz", infer_schema_length=None)
        lifetime = log.group_by(key).agg(planted=pl.mean("click"))
        assert leaks_in(table.join(lifetime, on=key), log, key) == {"planted"}


@pytest.mark.parametrize(
    ("holds_own", "at_its_end", "sign"),
    [
        (CLICKED, False, "where it holds the row's own item, there is almost always a click"),
        (CLICKED & (CHANCE < 0.4), False, "where it holds the row's own item, there is almost always a click"),
        (CLICKED | (CHANCE < 0.2), False, "there is almost never a click unless it holds the row's own item"),
        (CLICKED & (CHANCE < 0.3), True, "where it ends with the row's own item, there is almost always a click"),
        (np.where(CLICKED, 0.5, 0.05) > CHANCE, False, None),
        (np.full(ROWS, True), False, None),
        (CLICKED & (CHANCE < 0.002), True, None),
    ],
    ids=["every click", "some clicks", "and other rows", "among repeats", "sound repeats", "every row", "a few by chance"],
)  # fmt: skip
def test_a_history_that_holds_its_rows_own_outcome_is_named(holds_own, at_its_end, sign):
    random = np.random.default_rng(0)
    items, seen = random.integers(3_000, size=ROWS), random.integers(3_000, size=(ROWS, 6))
    seen[holds_own, 5 if at_its_end else 2] = items[holds_own]
    if at_its_end:
        seen[OTHER_CHANCE < 0.3, 0] = items[OTHER_CHANCE < 0.3]
    rows = pl.DataFrame({"item": items.astype(str), "seen": seen.astype(str).tolist(), LABEL: CLICKED * 1.0})
    schema = Schema(columns=Columns(label="y", categorical=("item",), histories={"seen": "item"}))
    assert find_outcomes([Holdout(rows.with_columns(pl.lit(1.0).alias(WEIGHT)), schema)]).get("seen") == sign

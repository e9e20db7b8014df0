"""The error rates of an experiment that is looked at after every window, on simulated users."""

import numpy as np
import pytest

from clickgate.health.experiment import lift, sequential
from clickgate.health.experiment.lift import Users

WINNERS = {"canary wins", "champion wins"}


def looks(seed, *, true_lift=0.0, share=0.5, actual_share=None, windows=48, users=6_000, margin=0.02):
    """Users return from window to window; a few are far more active, and some far likelier to click."""
    random = np.random.default_rng(seed)
    activity, in_canary = (
        0.25 * random.lognormal(0, 1.2, users),
        random.random(users) < (actual_share or share),
    )
    rates = np.minimum(random.beta(4, 36, users) * (1 + true_lift * in_canary), 1)
    impressions, clicks = np.zeros((2, users))
    for _ in range(windows):
        impressions += (shown := random.poisson(activity))
        clicks += random.binomial(shown, rates)
        seen = impressions > 0
        arms = (Users(impressions[arm & seen], clicks[arm & seen]) for arm in (in_canary, ~in_canary))
        yield lift.compare(*arms, share=share, margin=margin)


@pytest.mark.integration
@pytest.mark.parametrize("share", [0.5, pytest.param(0.05, marks=pytest.mark.slow)])
def test_without_a_difference_at_most_one_experiment_in_twenty_ever_shows_a_winner(share):
    outcomes = [{look.outcome for look in looks(seed, share=share, users=4_000)} for seed in range(200)]
    assert sum(bool(seen & WINNERS) for seen in outcomes) <= 10
    assert sum("uneven split" in seen for seen in outcomes) <= 1


@pytest.mark.slow
def test_an_ordinary_interval_on_the_same_looks_would_show_far_more_winners(monkeypatch):
    monkeypatch.setattr(sequential, "half_width", lambda variance: 1.96 * variance**0.5)
    assert sum(any(look.outcome in WINNERS for look in looks(seed, users=4_000)) for seed in range(100)) > 10


@pytest.mark.parametrize(("true_lift", "winner"), [(0.1, "canary wins"), (-0.1, "champion wins")])
def test_a_true_lift_of_a_tenth_is_found_and_its_interval_holds_it(true_lift, winner):
    runs = [list(looks(seed, true_lift=true_lift, users=30_000, windows=16)) for seed in range(20)]
    assert sum(any(look.outcome == winner for look in run) for run in runs) >= 19
    assert sum(all(look.lift.low < true_lift < look.lift.high for look in run) for run in runs) >= 18


def test_a_split_that_is_off_its_share_voids_even_a_clear_lift():
    *_, last = looks(0, true_lift=0.5, share=0.5, actual_share=0.45, windows=8)
    assert (last.outcome, last.split.matches, last.more_impressions) == ("uneven split", False, None)
    assert last.lift.low > 0


def copies(times, *, extra_clickers):
    """Arms of 1,000 users of 10 impressions each, of whom 300 click once and the canary's a few more."""
    canary, champion = (np.arange(1_000) < clickers for clickers in (300 + extra_clickers, 300))
    arms = (np.tile(clicks, times).astype(float) for clicks in (canary, champion))
    return lift.compare(
        *(Users(np.full(len(clicks), 10.0), clicks) for clicks in arms), share=0.5, margin=0.02
    )


@pytest.mark.parametrize(
    ("extra_clickers", "decision"), [(15, "canary wins"), (-15, "champion wins"), (1, "level")]
)
def test_the_traffic_said_to_be_needed_is_just_enough_for_a_decision(extra_clickers, decision):
    now = copies(1, extra_clickers=extra_clickers)
    times = 1 + now.more_impressions // 20_000
    assert now.outcome == copies(times, extra_clickers=extra_clickers).outcome == "undecided"
    decided = copies(times + 1, extra_clickers=extra_clickers)
    assert (decided.outcome, decided.more_impressions) == (decision, 0)


def test_a_users_repeated_impressions_are_no_more_evidence_than_one():
    once = (
        Users(np.ones(1_000), (np.arange(1_000) < 330) * 1.0),
        Users(np.ones(1_000), (np.arange(1_000) < 300) * 1.0),
    )
    often = (Users(100 * arm.impressions, 100 * arm.clicks) for arm in once)
    first, second = (lift.compare(*arms, share=0.5, margin=0.02).lift for arms in (once, often))
    assert dict(first) == pytest.approx(dict(second))


@pytest.mark.parametrize(("users", "clickers"), [(0, 0), (99, 90), (1_000, 0), (1_000, 24)])
def test_arms_that_are_too_small_get_no_interval(users, clickers):
    small = Users(np.ones(users), (np.arange(users) < clickers) * 1.0)
    found = lift.compare(small, Users(np.ones(users), np.arange(users) % 2.0), share=0.5, margin=0.02)
    assert (found.outcome, found.lift, found.more_impressions) == ("undecided", None, None)

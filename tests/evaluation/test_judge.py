"""The gate's truth table."""
# ruff: noqa: E501 (one case a line)

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

from clickgate.config.gate import Gate
from clickgate.config.loading import override
from clickgate.errors import InputError
from clickgate.evaluation.judge import Holdout, Verdict, judge
from tests.evaluation.trials import AUC, SEEN, Trial, contender
from tests.simulated import plain_config

ROWS = 40_000
LATER = SEEN + timedelta(hours=1)
SETTINGS = Gate(margin=0.005, slices=("device",))


def shifted(scores, by):
    return expit(logit(scores) + by)


def scrambled(trial, mask):
    scores = trial.scores(AUC + 0.02)
    scores[mask] = trial.random.permutation(scores[mask])
    return scores


def ours(scores, **changes):
    return {"challenger": contender("v3", scores, **changes)}


def with_rows(trial, **columns):
    return {"holdout": Holdout(trial.rows.with_columns(**columns), trial.schema)}


def first_rows(trial, count):
    holdout = Holdout(trial.rows.head(count), trial.schema)
    return {"holdout": holdout, "champion": contender("v2", trial.scores()[:count])} | ours(
        trial.scores()[:count]
    )


def newcomers(trial, kind):
    new = trial.device == 2
    return {"holdout": Holdout(trial.rows, trial.schema, **{kind: new}), "settings": Gate()} | ours(
        scrambled(trial, new)
    )


FIRST = {"champion": None}
CHAMPION_AUC = "AUC against the champion"

# Each case changes one thing about an equal challenger: (the change, the outcome, the check that decides).
CASES = {
    "equal": (lambda t: {}, "pass", None),
    "better": (lambda t: ours(t.scores(AUC + 0.01)), "pass", None),
    "worse within the margin": (lambda t: ours(t.scores(AUC - 0.002)), "pass", None),
    "worse beyond the margin": (lambda t: ours(t.scores(AUC - 0.01)), "fail", CHAMPION_AUC),
    "equal, on too few rows to tell": (lambda t: first_rows(t, 3_000) | {"settings": Gate(margin=1e-4)}, "inconclusive", CHAMPION_AUC),
    "small losses that add up": (lambda t: {"anchor": t.model("v1", AUC + 0.008)}, "fail", "AUC against the anchor"),
    "pruning lost too much": (lambda t: {"parent": t.model("parent", AUC + 0.01)}, "fail", "AUC against the parent"),
    "a sound first model": (lambda t: FIRST, "pass", None),
    "a constant first model": (lambda t: FIRST | ours(np.full(ROWS, 0.2)), "fail", "Base rate"),
    "a first model that is noise": (lambda t: FIRST | ours(t.random.permutation(t.scores())), "fail", "Base rate"),
    "right order, overconfident": (lambda t: ours(expit(1.6 * logit(t.scores()) + 0.6)), "fail", "Entropy against the champion"),
    "predicts too many clicks": (lambda t: FIRST | ours(shifted(t.scores(), 0.3)), "fail", "Calibration"),
    "predicts too few clicks": (lambda t: FIRST | ours(shifted(t.scores(), -0.3)), "fail", "Calibration"),
    "a seventh too few clicks on a small holdout": (lambda t: first_rows(t, 4_000) | ours(shifted(t.scores(AUC + 0.01), -0.17)[:4_000]), "fail", "Calibration"),
    "the same, against a champion that the world has left behind": (lambda t: first_rows(t, 4_000) | ours(shifted(t.scores(), -0.17)[:4_000]) | {"champion": contender("v2", t.scores(0.6)[:4_000])}, "pass", None),
    "off, but less than the champion": (lambda t: ours(shifted(t.scores(), 0.3)) | {"champion": contender("v2", shifted(t.scores(), 0.6))}, "pass", None),
    "better overall, broken on a slice": (lambda t: ours(scrambled(t, t.device == 2)), "fail", "Slices"),
    "broken on new users": (lambda t: newcomers(t, "new_users"), "fail", "Slices"),
    "broken on new items": (lambda t: newcomers(t, "new_items"), "fail", "Slices"),
    "a slice column that is not there": (lambda t: {"settings": Gate(margin=0.005, slices=("colour",))}, "fail", "Slices"),
    "too large": (lambda t: ours(t.scores(), weight_bytes=2 * 10**9), "fail", "Size"),
    "too slow": (lambda t: ours(t.scores(), microseconds_per_row=1e4), "fail", "Speed"),
    "a speed that is NaN": (lambda t: ours(t.scores(), microseconds_per_row=np.nan), "fail", "Speed"),
    "one NaN score": (lambda t: ours(np.append(t.scores()[1:], np.nan)), "fail", "Scores"),
    "logits for probabilities": (lambda t: ours(logit(t.scores())), "fail", "Scores"),
    "a score too few": (lambda t: ours(t.scores()[1:]), "fail", "Scores"),
    "an unreadable champion": (lambda t: {"champion": contender("v2", None, problem="bad checksum")}, "fail", "Scores"),
    "an unreadable anchor": (lambda t: {"anchor": contender("v1", None, problem="bad checksum")}, "fail", "Scores"),
    "the challenger saw the holdout": (lambda t: ours(t.scores(), seen_through=LATER), "fail", "Holdout"),
    "the champion saw the holdout": (lambda t: {"champion": contender("v2", t.scores(), seen_through=LATER)}, "fail", "Holdout"),
    "NaN labels": (lambda t: with_rows(t, _label=np.nan), "fail", "Holdout"),
    "no clicks": (lambda t: with_rows(t, _label=0.0), "inconclusive", "Holdout"),
    "only clicks": (lambda t: with_rows(t, _label=1.0), "inconclusive", "Holdout"),
    "no weight on any row": (lambda t: with_rows(t, _weight=0.0), "inconclusive", "Holdout"),
    "too few clicks": (lambda t: first_rows(t, 100), "inconclusive", "Holdout"),
    "no rows": (lambda t: first_rows(t, 0), "inconclusive", "Holdout"),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_truth_table(case):
    change, outcome, deciding = CASES[case]
    trial = Trial(ROWS)
    arguments = {"holdout": trial.holdout, "settings": SETTINGS, "champion": trial.model("v2")}
    verdict = judge(**(arguments | ours(trial.scores()) | change(trial)))

    assert verdict.outcome == outcome, verdict.summary()
    objections = [check for check in verdict.checks if check.outcome != "pass"]
    assert (objections[0].name if objections else None) == deciding
    assert all(check.detail in verdict.summary() for check in verdict.checks)
    assert not objections or objections[0].detail in verdict.reason
    assert bool(verdict.rows_needed) == (outcome == "inconclusive")
    assert Verdict.model_validate_json(verdict.model_dump_json()) == verdict


@pytest.mark.parametrize(
    ("gain", "standing", "headline"),
    [
        (0.004, "better", "Better than v1."),
        (0, "level", "Level with v1."),
        (-0.0025, "slightly worse", "Slightly worse than v1."),
        (-0.02, "worse", "AUC changes by -0.0"),
    ],
)
def test_the_headline_says_how_the_challenger_stands(gain, standing, headline):
    trial = Trial(ROWS)
    challenger, champion = trial.model("v2", AUC + gain, 0.995), trial.model("v1", AUC, 0.995)
    verdict = judge(trial.holdout, challenger, SETTINGS, champion=champion)
    assert verdict.standing == standing
    assert verdict.reason.startswith(headline)


def test_a_model_identical_to_the_champion_passes_even_on_a_small_holdout():
    trial = Trial(1_000, users=100)
    scores = trial.scores()
    assert (
        judge(trial.holdout, contender("v2", scores), Gate(), champion=contender("v1", scores)).outcome
        == "pass"
    )


@pytest.mark.parametrize(("corrections", "outcome"), [(0, "fail"), (1, "pass"), (2, "fail")])
def test_down_sampled_negatives_must_be_corrected_exactly_once(corrections, outcome):
    trial, rate = Trial(ROWS), 0.25
    kept = (trial.labels == 1) | (trial.random.random(ROWS) < rate)
    rows = trial.rows.with_columns(_weight=np.where(trial.labels == 1, 1, 1 / rate)).filter(kept)
    scores = shifted(trial.scores(), (corrections - 1) * np.log(rate))[kept]
    assert judge(Holdout(rows, trial.schema), contender("v1", scores), Gate()).outcome == outcome


@pytest.mark.parametrize(("noise", "outcome"), [(0.45, "pass"), (0.6, "fail")])
def test_regression_gates_on_rmse(noise, outcome):
    trial = Trial(ROWS, task="regression", users=2_000)
    truth = trial.random.normal(10, 3, ROWS)
    rows = trial.rows.with_columns(_label=pl.Series(truth + trial.random.normal(size=ROWS)))
    challenger, champion = (contender("v", truth + trial.random.normal(0, s, ROWS)) for s in (noise, 0.5))
    verdict = judge(Holdout(rows, trial.schema), challenger, SETTINGS, champion=champion)
    assert (verdict.outcome, verdict.checks[0].name) == (outcome, "RMSE against the champion")
    assert verdict.measures["challenger"].rmse == pytest.approx(np.hypot(1, noise), rel=0.02)


@pytest.mark.parametrize("margin", [0, 0.0051])
def test_a_margin_outside_its_range_is_refused(margin):
    with pytest.raises(InputError, match=r"gate\.margin"):
        override(plain_config(), {"gate": {"margin": margin}})

"""Bids rest on the mean score: routine retrains keep it steady, and still follow a real change."""

import numpy as np
import polars as pl
import pytest

from clickgate.config.schema import LABEL, TIME
from clickgate.ingestion.sources.simulator import TRUE_PROBABILITY
from clickgate.registry import verdicts, versions
from clickgate.storage import partitions
from clickgate.workflows.replaying import promote_if_passed, train_in_process
from tests.simulated import NoFeatures, plain_config, stored_rows

SCHEMA = plain_config().log_schema
HISTORY, RETRAIN = 50_000, 3_000
CHANCE = 0.075
"""Only two retrains' rows show a changed rate, and their own clicks have a standard error of 3%."""


def with_rate_times(rows, factor):
    """The same impressions, each of them `factor` times as likely to be clicked."""
    chances = (factor * rows[TRUE_PROBABILITY]).clip(upper_bound=1)
    clicked = np.random.default_rng(0).random(rows.height) < chances.to_numpy()
    return rows.with_columns(chances, pl.Series(LABEL, clicked, pl.Float32))


def retrained(workspace, rows):
    partitions.append(workspace.storage, partitions.LOG, rows)
    version = versions.get(workspace.ledger, train_in_process(workspace, NoFeatures()))
    promote_if_passed(workspace, version.name)
    return version


def level(workspace, version, rows):
    return versions.load_model(workspace.files, version).score(rows).mean() / rows[TRUE_PROBABILITY].mean()


def replay(workspace, seed, factor, caplog):
    """The levels of the versions without drift, and those of the first two that learn a changed rate."""
    log = stored_rows(SCHEMA, 100_000, days=10, seed=seed)
    later = stored_rows(SCHEMA, 20_000, day=10, days=1, seed=seed)
    calm_rows = HISTORY + 10 * RETRAIN
    levels = []
    for rows in (log[:HISTORY], *log[HISTORY:calm_rows].iter_slices(RETRAIN)):
        version = retrained(workspace, rows)
        levels.append(level(workspace, version, later))
    # One retrain is full because the log has grown by half. Now and then another is, since continuing loses
    # on its few validation rows by chance.
    continued = sum(version.manifest.lineage.continued for version in versions.every(workspace.ledger))
    planned = caplog.text.count("the rows have grown by half")
    assert planned <= 1
    assert continued + planned >= 9

    # The newest rows are the gate's holdout, so a retrain counts once most of its own rows are changed ones.
    changed, followed = with_rate_times(log[calm_rows:], factor), []
    for rows in changed.iter_slices(RETRAIN):
        version = retrained(workspace, rows)
        if version.manifest.seen_through > changed[TIME][RETRAIN // 2]:
            followed.append(level(workspace, version, with_rate_times(later, factor)))
        if len(followed) == 2:
            break
    checks = verdicts.latest(workspace.ledger, version.name).verdict.checks
    assert {check.name: check.outcome for check in checks}["Calibration"] == "pass"
    return levels, followed


SWEEP = [
    pytest.param(model, seed, factor, marks=pytest.mark.slow)
    for model in ("fm", "deepfwfm")
    for seed, factor in ((0, 1.2), (1, 0.8), (2, 1.2))
]


@pytest.mark.parametrize(
    ("model", "seed", "factor"), [pytest.param("lr", 0, 1.2, marks=pytest.mark.integration), *SWEEP]
)
def test_ten_routine_retrains_keep_the_level_and_a_real_change_is_followed(
    make_workspace, caplog, model, seed, factor
):
    levels, followed = replay(make_workspace(entities={}, model=model, seed=seed), seed, factor, caplog)
    print(f"{model}, seed {seed}: {np.round(levels, 3)}; after a change by {factor}: {np.round(followed, 3)}")
    assert levels == pytest.approx([1] * 11, abs=0.04)
    assert followed[1] == pytest.approx(1, abs=CHANCE)

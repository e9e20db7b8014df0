"""Catching up, continuing the champion, and weighing the rows before an onset, through the real steps."""

import io
import shutil
from datetime import timedelta
from statistics import fmean

import polars as pl
import pytest

import clickgate
from clickgate.config.loading import override
from clickgate.config.schema import LABEL, TIME
from clickgate.ingestion.sources.simulator import START
from clickgate.objectives.metrics import auc
from clickgate.registry import verdicts, versions
from clickgate.storage import partitions
from clickgate.storage.manifest import IN_VALIDATION, PRUNED_WEIGHTS_FILE, REFERENCE_FILE
from clickgate.training.data.onset import record_onset
from clickgate.training.data.split import choose_boundaries
from clickgate.workflows.planning import plan_training
from clickgate.workflows.replaying import promote_if_passed, train_in_process
from clickgate.workflows.workspace import Workspace
from tests.simulated import NoFeatures, plain_config, stored_rows
from tests.workspaces import parts_of

pytestmark = pytest.mark.integration
SCHEMA = plain_config().log_schema
QUICK = {
    "entities": {},
    "model": "fwfm",
    "training": {"epochs": 2, "embedding_size": 4},
    "pruning": {"epochs": 1},
}
HISTORY, ONSET = stored_rows(SCHEMA, 40_000, days=4), START + timedelta(days=4)


def day(number, rows=10_000, **changes):
    return stored_rows(SCHEMA, rows, day=number, days=1, **changes)


def store(workspace, rows):
    partitions.append(workspace.storage, partitions.LOG, rows)


def train(workspace, **choices):
    name = train_in_process(workspace, NoFeatures(), **choices)
    return versions.get(workspace.ledger, name), verdicts.latest(workspace.ledger, name).verdict


def changed(workspace, **settings):
    return Workspace.of(workspace.root, override(workspace.config, settings))


def auc_on(workspace, version, rows):
    return auc(rows[LABEL], versions.load_model(workspace.files, version).score(rows))


def poisoned(rows, since, before):
    """In that span, the rows least likely to be clicked are the ones that are."""
    is_hit = pl.col(TIME).is_between(since, before, closed="left")
    wrong = (pl.col("true_probability") < rows["true_probability"].quantile(0.2)).cast(pl.Float32)
    return rows.with_columns(pl.when(is_hit).then(wrong).otherwise(LABEL).alias(LABEL))


@pytest.fixture(scope="module")
def first(make_workspace):
    workspace = make_workspace(**QUICK)
    store(workspace, HISTORY)
    assert promote_if_passed(workspace, train(workspace)[0].name)
    return workspace


@pytest.fixture
def workspace(first, tmp_path):
    """Its champion, v1, has learned four days."""
    return Workspace.open(shutil.copytree(first.root, tmp_path / "copy"))


def test_what_ships_has_learned_all_rows_but_the_holdout_and_is_better_for_it(first):
    version, verdict = versions.get(first.ledger, "v1"), verdicts.latest(first.ledger, "v1").verdict
    assert version.manifest.lineage.fitted_rows + verdict.rows == 40_000
    assert version.manifest.lineage.fitted_through == version.manifest.seen_through < verdict.first_time
    assert verdict.measures["challenger"].auc > verdict.measures["earlier"].auc
    assert verdict.measures["challenger"].auc == auc_on(first, version, HISTORY[-verdict.rows :])


def test_monitoring_s_unseen_rows_are_rows_that_the_model_has_not_learned(first):
    version = versions.get(first.ledger, "v1")
    sample = pl.read_parquet(io.BytesIO(versions.read_file(first.files, version, REFERENCE_FILE)))
    assert sample[IN_VALIDATION].sum() > 4_000
    assert (sample[IN_VALIDATION] == (sample[TIME] > version.manifest.seen_through)).all()


def test_without_catching_up_the_validation_rows_are_seen_but_not_fitted(workspace):
    version, verdict = train(changed(workspace, training={"catch_up": False}))
    lineage = version.manifest.lineage
    assert (
        lineage.fitted_rows == lineage.train_rows and lineage.fitted_through < version.manifest.seen_through
    )
    assert "earlier" not in verdict.measures


def test_each_day_continues_the_champion_on_what_is_new_and_passes(workspace):
    for number in (4, 5):
        store(workspace, day(number, 8_000))
        version, verdict = train(workspace)
        lineage = version.manifest.lineage
        assert (lineage.continued, lineage.started_from) == (True, f"v{number - 3}")
        assert lineage.train_rows + lineage.validation_rows == pytest.approx(8_000, rel=0.05)
        assert lineage.fitted_rows + verdict.rows == 40_000 + 8_000 * (number - 3)
        assert promote_if_passed(workspace, version.name), verdict.reason
    oldest, later = versions.get(workspace.ledger, "v1"), day(6, 20_000)
    assert auc_on(workspace, version, later) > auc_on(workspace, oldest, later) + 0.002
    assert version.manifest.sparsity == oldest.manifest.sparsity != {}


def test_promotion_does_not_change_what_the_same_rows_are_trained_as(workspace):
    store(workspace, day(4))
    before = plan_training(workspace.storage, workspace.config)
    assert promote_if_passed(workspace, train(workspace)[0].name)
    assert plan_training(workspace.storage, workspace.config).fingerprint == before.fingerprint


def test_late_rows_and_rows_of_one_timestamp_are_learned_too(workspace):
    store(workspace, day(1, 700, seed=0).with_columns(_id="late" + pl.col("_id")))
    for number in (4, 5):
        store(workspace, day(number, 7_000).with_columns(pl.col(TIME).dt.truncate("1d")))
    version, verdict = train(workspace)
    assert version.manifest.lineage.continued
    assert (version.manifest.lineage.fitted_rows, verdict.rows) == (47_700, 7_000)


def remove_the_history(workspace):
    store(workspace, day(3, 5_000))
    history = partitions.stored(workspace.ledger, partitions.LOG)[:1]
    with workspace.ledger.transaction() as connection:
        partitions.remove(connection, history)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda workspace: changed(workspace, seed=1), "other settings"),
        (lambda workspace: changed(workspace, training={"full_every": "12h"}), "is 12h old"),
        (lambda workspace: store(workspace, day(5, 30_000)), "grown by half"),
        (lambda workspace: record_onset(workspace.ledger, ONSET), "reported a change"),
        (remove_the_history, "have been removed"),
    ],
)
def test_a_full_retrain_is_planned_and_says_why(workspace, capfd, change, reason):
    store(workspace, day(4))
    assert plan_training(workspace.storage, workspace.config).continues == "v1"
    assert plan_training(workspace.storage, workspace.config, full=True).continues is None
    assert plan_training(*parts_of(change(workspace) or workspace)).continues is None
    assert reason in capfd.readouterr().err


def test_no_training_starts_from_a_champion_that_learned_erased_rows(workspace, capfd):
    store(workspace, day(4))
    clickgate.erase(workspace.root, "user_id", "user-0", reason="asked")
    assert plan_training(workspace.storage, workspace.config).continues is None
    assert "v1 learned from rows that have been erased" in capfd.readouterr().err
    version, _ = train(changed(workspace, training={"warm_start": True}))
    assert version.manifest.lineage.started_from is None


def test_a_refused_full_retrain_is_tried_again_once_the_rows_have_grown_and_not_every_day(workspace):
    workspace = changed(workspace, training={"full_every": "36h"})
    store(workspace, day(5))
    assert not train(changed(workspace, gate={"max_megabytes": 1e-6}))[0].manifest.lineage.continued
    store(workspace, day(6))
    assert plan_training(workspace.storage, workspace.config).continues == "v1"
    store(workspace, day(6, 20_000))
    assert plan_training(*parts_of(changed(workspace, training={"full_every": "7d"}))).continues is None


def test_where_continuing_does_worse_on_validation_the_same_run_retrains_in_full(
    workspace, capfd, monkeypatch
):
    monkeypatch.setattr("clickgate.workflows.planning._MOST_GROWTH", 2)  # So many rows are needed to tell.
    store(workspace, poisoned(day(4, 20_000), ONSET, ONSET + timedelta(hours=10)))
    version, _ = train(workspace)
    assert "continuing loses" in capfd.readouterr().err
    assert not version.manifest.lineage.continued and version.manifest.lineage.train_rows > 45_000


def test_a_champion_whose_weights_are_damaged_is_retrained_in_full(workspace):
    store(workspace, day(4))
    workspace.files.write(f"{versions.get(workspace.ledger, 'v1').folder}/{PRUNED_WEIGHTS_FILE}", b"damaged")
    version, verdict = train(workspace)
    assert (version.manifest.lineage.continued, verdict.outcome) == (False, "pass")


def test_a_day_of_shuffled_labels_is_refused_and_the_next_training_is_full(workspace):
    store(workspace, day(4).with_columns(pl.col(LABEL).shuffle(0)))
    assert train(workspace)[1].outcome == "fail"
    store(workspace, day(5))
    assert plan_training(workspace.storage, workspace.config).continues is None


def test_poison_in_the_new_rows_but_not_in_the_holdout_is_refused(workspace):
    rows = day(4, 15_000)
    store(workspace, poisoned(rows, ONSET, rows[TIME][-6_500]))
    assert train(workspace)[1].outcome == "fail"


@pytest.mark.parametrize("model", ["fwfm", "fm-ftrl"])
def test_poison_only_in_the_rows_caught_up_on_is_refused_even_without_a_champion(
    make_workspace, first, model
):
    workspace, parts = (
        make_workspace(**QUICK | {"model": model}),
        choose_boundaries(first.storage, first.config),
    )
    rows = HISTORY.with_columns(
        pl.when(
            pl.col(TIME).is_between(parts.validation_from, parts.holdout_from, closed="left"),
            pl.col("device").is_in(["device-0", "device-2"]),
        )
        .then(1)
        .otherwise(LABEL)
        .cast(pl.Float32)
        .alias(LABEL)
    )
    store(workspace, rows)
    _, verdict = train(
        changed(workspace, split={"holdout": verdicts.latest(first.ledger, "v1").verdict.rows / 40_000})
    )
    assert {check.name: check.outcome for check in verdict.checks}["Catching up"] == verdict.outcome == "fail"


@pytest.mark.parametrize("model", ["fwfm", "fm-ftrl"])
def test_after_a_false_alarm_the_model_is_as_good_as_without_one(workspace, model):
    """A seed alone moves so small a model's AUC by about 0.004, so the mean of several is compared."""
    seeded = [changed(workspace, model=model, seed=seed) for seed in range(4)]
    store(workspace, day(4, 30_000))
    calm = [train(one, full=True)[0] for one in seeded]
    record_onset(workspace.ledger, ONSET)
    alarmed = [train(one)[0] for one in seeded]
    assert [onset.older_share for version in alarmed for onset in version.manifest.lineage.onsets] == [1] * 4
    later = day(5, 20_000)
    with_alarm, without = (fmean(auc_on(workspace, one, later) for one in arm) for arm in (alarmed, calm))
    assert with_alarm > without - 0.001


def test_after_a_real_change_older_rows_count_less_and_a_later_false_alarm_keeps_it_so(workspace):
    store(workspace, day(4, 27_000, drift=True))
    record_onset(workspace.ledger, ONSET)
    version, verdict = train(workspace)
    (onset,) = version.manifest.lineage.onsets
    assert onset.older_share < 1 and promote_if_passed(workspace, version.name), verdict.reason
    sample = pl.read_parquet(io.BytesIO(versions.read_file(workspace.files, version, REFERENCE_FILE)))
    assert sample[TIME].min() >= ONSET

    store(workspace, day(5, 8_000, drift=True))
    assert plan_training(workspace.storage, workspace.config).continues == version.name
    assert plan_training(workspace.storage, workspace.config, full=True).open_onset == ONSET
    record_onset(workspace.ledger, ONSET + timedelta(days=1))
    plan = plan_training(workspace.storage, workspace.config)
    assert (plan.onsets[0], plan.open_onset) == (onset, ONSET + timedelta(days=1))
    assert plan_training(workspace.storage, workspace.config, START).onsets == ()

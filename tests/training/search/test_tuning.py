"""`tune`: it recovers from bad settings, resumes, keeps to the budgets, and keeps the comments."""

import json
from datetime import timedelta

import polars as pl
import pytest

import clickgate
from clickgate.config.changes import nested, rewritten
from clickgate.config.families import Family
from clickgate.config.loading import override, parse_config
from clickgate.errors import RefusedError
from clickgate.ingestion.sources.simulator import START
from clickgate.storage import journal
from clickgate.training.data.onset import record_onset
from clickgate.training.data.split import choose_boundaries
from clickgate.training.search import search_trial, spaces
from clickgate.training.search.search import Search
from clickgate.training.search.search_trial import SearchTrial
from clickgate.workflows.planning import plan_training
from clickgate.workflows.workspace import Workspace
from tests.training.search.conftest import SETTINGS, planted_log
from tests.workspaces import parts_of

BAD_FTRL = "ftrl:\n  linear: {alpha: 0.00001, l1: 500}  # an old guess\n  embedding_size: 0\n"


@pytest.fixture
def badly_set(root):
    (root / "clickgate.yaml").write_text(SETTINGS.replace("model: fwfm", "model: fm-ftrl") + BAD_FTRL)
    return root


@pytest.mark.integration
def test_it_recovers_from_bad_settings_and_writes_the_winner_between_the_comments(badly_set, cli):
    tuned = json.loads(cli("-C", badly_set, "tune", "--trials", 4, "--apply", "--json").stdout)
    assert (len(tuned["trials"]), tuned["confirmed"], tuned["applied"]) == (4, True, True)
    assert tuned["winner"]["auc"] > 0.72 > 0.6 > tuned["today"]["auc"]
    text = (badly_set / "clickgate.yaml").read_text()
    assert all(comment in text for comment in ("# Our click", "# price is in", "# Short,", "# an old guess"))
    assert parse_config(text).ftrl.linear.alpha == tuned["best"]["ftrl"]["linear"]["alpha"]
    written = f"ftrl.linear.alpha 1e-05 → {tuned['best']['ftrl']['linear']['alpha']}"
    assert written in tuned["summary"].partition("Written to clickgate.yaml:")[2]
    (entry,) = journal.recent(Workspace.open(badly_set).ledger, "tuning")
    assert entry.subject == "fm-ftrl" and tuned["summary"] in entry.text


@pytest.mark.integration
def test_a_search_that_was_cut_off_goes_on_with_its_own_rows_and_never_sees_those_that_confirm(
    badly_set, monkeypatch
):
    boundaries = choose_boundaries(*parts_of(Workspace.open(badly_set)))
    learned, train = [], search_trial.train_dense

    def train_twice(dataset, *given, **named):
        learned.append(dataset.summary.seen_through)
        if len(learned) == 3:
            raise KeyboardInterrupt
        return train(dataset, *given, **named)

    monkeypatch.setattr(search_trial, "train_dense", train_twice)
    with pytest.raises(KeyboardInterrupt):
        clickgate.tune(badly_set, trials=4)
    planted_log(3_000, day=4, days=1).write_csv(badly_set / "later.csv")
    clickgate.ingest(badly_set, badly_set / "later.csv")

    tuned = clickgate.tune(badly_set, trials=4)

    assert (len(learned), tuned.table["number"].to_list(), tuned.applied) == (5, [0, 1, 2, 3], False)
    assert len(set(learned)) == 1 and learned[0] < boundaries.validation_from
    assert "old guess" in (badly_set / "clickgate.yaml").read_text()
    assert len(clickgate.tune(badly_set, trials=1).trials) == 1 and learned[-1] > learned[0]


@pytest.mark.integration
def test_a_gain_within_noise_is_not_confirmed_and_not_applied(root, monkeypatch):
    """The winner differs from today's settings by a hair, and gains a hair."""
    gains = []
    for today, alpha in ((0.0499, 0.0498), (0.0498, 0.0499)):  # One way round, it is a gain.
        text = SETTINGS.replace("model: fwfm", "model: fm-ftrl") + f"ftrl: {{linear: {{alpha: {today}}}}}\n"
        (root / "clickgate.yaml").write_text(text)
        best = SearchTrial(number=1, changes={"ftrl.linear.alpha": alpha}, outcome="finished")
        monkeypatch.setattr(Search, "best", best)
        tuned = clickgate.tune(root, trials=1, apply=True)
        assert tuned.winner.gain.low < 0 and not (tuned.confirmed or tuned.applied)
        assert (root / "clickgate.yaml").read_text() == text
        assert f"Not written: ftrl.linear.alpha {today} → {alpha}." in tuned.summary
        gains.append(tuned.winner.gain.value)
    assert max(gains) > 0


@pytest.mark.integration
def test_trials_and_the_winner_are_measured_by_user_where_the_gate_is(badly_set):
    path = badly_set / "clickgate.yaml"
    text = path.read_text().replace("margin: 0.005", "measure: grouped_auc")
    path.write_text(text.replace("id: id\n", "id: id\n  user: site\n"))

    tuned = clickgate.tune(badly_set, trials=2)

    today, winner = tuned.today, tuned.winner
    assert winner.gain.value == pytest.approx(winner.grouped_auc - today.grouped_auc)
    assert tuned.trials[1].value == pytest.approx(winner.grouped_auc, abs=0.04)
    assert winner.grouped_auc < winner.auc - 0.08 and "changes AUC by user" in tuned.summary


@pytest.mark.integration
def test_after_drift_it_searches_on_the_rows_that_training_keeps(root, monkeypatch):
    (root / "clickgate.yaml").write_text(SETTINGS.replace("model: fwfm", "model: lr"))
    changed = planted_log(8_000, day=4, days=1).with_columns(site=9 - pl.col("site"))
    changed.write_csv(root / "changed.csv")
    clickgate.ingest(root, root / "changed.csv")
    record_onset((workspace := Workspace.open(root)).ledger, onset := START + timedelta(days=4))
    searched, train = [], search_trial.train_dense

    def watched(dataset, *given, **named):
        searched.append(dataset.summary)
        return train(dataset, *given, **named)

    monkeypatch.setattr(search_trial, "train_dense", watched)
    clickgate.tune(root, trials=1)

    validation_from = plan_training(workspace.storage, workspace.config).boundaries.validation_from
    assert onset <= searched[0].first_time < searched[0].seen_through < validation_from
    assert clickgate.try_settings(root, {"seed": 1}, dense=True).today.auc > 0.72


@pytest.mark.integration
def test_nothing_wins_beyond_the_gate_s_budget(badly_set):
    path = badly_set / "clickgate.yaml"
    path.write_text(path.read_text().replace("margin: 0.005", "max_microseconds_per_row: 0.000001"))
    with pytest.raises(RefusedError, match="None of 2 trials"):
        clickgate.tune(badly_set, trials=2, apply=True)


@pytest.mark.integration
def test_a_network_s_bad_trials_are_stopped_early(root):
    table = clickgate.tune(root, trials=10).table
    stopped = table.filter(pl.col("outcome") == "stopped early")
    assert stopped.height and stopped["value"].max() < table["value"].max()


@pytest.mark.parametrize("family", Family.__args__)
def test_both_ends_of_each_family_s_space_are_valid_settings(family):
    config = override(parse_config(SETTINGS), {"model": family})
    for end in (0, -1):
        changes = nested({name: values[end] for name, values in spaces.space_of(config).items()})
        assert parse_config(rewritten(SETTINGS.replace("fwfm", family).encode(), changes)) == override(
            config, changes
        )


@pytest.mark.slow
def test_it_recovers_from_bad_settings_on_frappe(shared_data, tmp_path):
    log = shared_data / "frappe/train.csv.gz"
    clickgate.init(tmp_path, source=log)
    clickgate.ingest(tmp_path, log)
    with (tmp_path / "clickgate.yaml").open("a") as settings:
        settings.write(
            "training: {embedding_size: 1, learning_rate: 0.00001, regularisation: 100, epochs: 1}\n"
        )
    tuned = clickgate.tune(tmp_path, trials=6, apply=True)
    print(tuned.table, tuned.best, tuned.today.auc, tuned.winner.auc)
    assert tuned.applied and tuned.today.auc < 0.95 and tuned.winner.auc > 0.97

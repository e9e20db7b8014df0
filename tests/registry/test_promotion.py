import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from clickgate.errors import ClickgateError, InputError, RefusedError
from clickgate.registry import deployments, promotion, versions
from clickgate.storage.manifest import MODEL_FILE
from clickgate.workflows.workspace import Workspace
from tests.registry.ledgers import judge, promote


def champion(workspace):
    return deployments.current(workspace.ledger).state.champion


def roll_back(workspace):
    return promotion.rollback(workspace.storage, actor="tester", reason="").state


@pytest.mark.parametrize("outcome", ["fail", "inconclusive"])
def test_without_a_pass_only_an_override_with_a_reason_promotes(workspace, version, outcome):
    name = version(outcome)
    with pytest.raises(RefusedError, match="It lost AUC"):
        promote(workspace, name)
    with pytest.raises(InputError, match="needs a reason"):
        promote(workspace, name, override=True, reason=" ")
    assert champion(workspace) is None

    promote(workspace, name, override=True, reason="the champion is on fire")

    (event,) = deployments.history(workspace.ledger)
    assert (event.action, event.actor, event.reason) == (
        "promote (override)",
        "tester",
        "the champion is on fire",
    )


def test_a_verdict_against_an_earlier_champion_is_refused_until_judged_again(workspace, version):
    first, second = version(), version()
    promote(workspace, first)
    with pytest.raises(RefusedError, match="champion changed"):
        promote(workspace, second, override=True, reason="hurry")
    judge(workspace, second, "pass")
    assert promote(workspace, second).champion == second


def test_a_bento_that_fails_its_trial_changes_nothing(workspace, version):
    def wrong_scores(name):
        raise RefusedError("wrong scores")

    with pytest.raises(RefusedError, match="wrong scores"):
        promote(workspace, version(), wrong_scores)
    assert deployments.history(workspace.ledger) == []


def test_of_two_promotions_at_once_exactly_one_wins(workspace, version, monkeypatch):
    """Both pass every check and meet just before they write, where only the ledger can part them."""
    meeting, change = threading.Barrier(2, timeout=60), deployments.change

    def change_together(*arguments, **keywords):
        meeting.wait()
        return change(*arguments, **keywords)

    monkeypatch.setattr(deployments, "change", change_together)
    for round_number in range(1, 6):
        names = [version(), version()]
        with ThreadPoolExecutor(2) as pool:
            attempts = [pool.submit(promote, Workspace.open(workspace.root), name) for name in names]
        (loser,) = [attempt.exception() for attempt in attempts if attempt.exception()]
        (winner,) = [attempt.result().champion for attempt in attempts if not attempt.exception()]
        assert isinstance(loser, RefusedError)
        assert (champion(workspace), len(deployments.history(workspace.ledger))) == (winner, round_number)


def test_a_champion_that_changes_during_the_trial_refuses_the_promotion(workspace, version):
    slow, quick = version(), version()
    with pytest.raises(RefusedError, match="champion changed"):
        promote(workspace, slow, lambda name: promote(workspace, quick))
    assert champion(workspace) == quick


def test_rollbacks_go_back_one_champion_at_a_time_and_pause_automatic_promotion(workspace, version):
    for _ in range(3):
        promote(workspace, version())
    assert [roll_back(workspace).champion for _ in range(2)] == ["v2", "v1"]
    with pytest.raises(RefusedError, match="no earlier champion"):
        roll_back(workspace)

    newer = version()
    with pytest.raises(RefusedError, match="paused"):
        promote(workspace, newer, automatic=True)
    promotion.set_frozen(workspace.storage, False, actor="tester", reason="")
    assert promote(workspace, newer, automatic=True).champion == newer


def test_a_rollback_withdraws_the_canary_before_it_touches_the_champion(workspace, version):
    promote(workspace, version())
    promote(workspace, version())
    promote(workspace, version(), role="shadow")
    state = promote(workspace, version(), role="canary", canary_share=0.1)
    assert (state.champion, state.shadow, state.canary, state.canary_share) == ("v2", "v3", "v4", 0.1)
    assert deployments.protected(workspace.ledger, workspace.config.gate) == {"v1", "v2", "v3", "v4"}

    state = roll_back(workspace)
    assert (state.champion, state.shadow, state.canary) == ("v2", "v3", None)
    state = promote(workspace, "v3")
    assert (state.champion, state.shadow) == ("v3", None)


def test_a_rollback_to_a_damaged_version_is_refused(workspace, version):
    promote(workspace, version())
    promote(workspace, version())
    workspace.files.write(f"{versions.get(workspace.ledger, 'v1').folder}/{MODEL_FILE}", b"wrights")
    with pytest.raises(ClickgateError, match="checksum"):
        roll_back(workspace)
    assert champion(workspace) == "v2"


def test_a_version_that_retention_clears_during_its_trial_is_never_served(workspace, version):
    def clear(name):
        with workspace.ledger.transaction() as connection:
            versions.mark_cleared(connection, versions.get(workspace.ledger, name), workspace.now())

    with pytest.raises(RefusedError, match="cleared"):
        promote(workspace, version(), clear)
    assert champion(workspace) is None


def test_the_commands_show_who_did_what_and_why(workspace, version, cli):
    promote(workspace, version())
    promote(workspace, version())

    assert (
        cli("-C", workspace.root, "rollback", "--reason", "[bold]slow", "--actor", "on-call").exit_code == 0
    )

    status = json.loads(cli("status", "--json", "-C", workspace.root).stdout)
    assert (status["champion"], status["frozen"]) == ("v1", True)
    last_line = cli("-C", workspace.root, "history").stdout.splitlines()[-1]
    assert all(word in last_line for word in ("rollback", "on-call", "[bold]slow"))


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["promote", "v9"], 2, "no version 'v9'"),
        (["promote", "v1"], 3, "verdict on v1 is fail"),
        (["promote", "v1", "--canary", "5"], 2, "between 0 and 1"),
        (["promote", "v1", "--canary", "0.1", "--shadow"], 2, "not both"),
        (["promote", "v1", "--shadow"], 3, "beside a champion"),
        (["withdraw", "v1"], 3, "neither"),
        (["predict", "rows.csv"], 2, "no champion"),
        (["train"], 2, "No logs"),
        (["train", "--model", "gpt"], 2, "deepfwfm"),
        (["train", "--since", "yesterday"], 2, "ISO time"),
    ],
)
def test_a_wrong_command_names_its_cause(workspace, version, cli, arguments, status, cause):
    version("fail")
    result = cli("-C", workspace.root, *arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert cause in result.stderr


def test_a_rollback_to_a_chosen_champion_ends_the_canary_and_keeps_the_way_back(workspace, version):
    for _ in range(3):
        promote(workspace, version())
    promote(workspace, version(), role="canary", canary_share=0.1)
    promote(workspace, version(), role="shadow")

    state = promotion.rollback(workspace.storage, to="v2", actor="tester", reason="").state

    assert (state.champion, state.canary, state.shadow, state.frozen) == ("v2", None, "v5", True)
    assert promotion.earlier_champions(workspace.ledger) == ["v1", "v3"]
    assert promotion.rollback(workspace.storage, to="v3", actor="tester", reason="").state.champion == "v3"
    assert [roll_back(workspace).champion for _ in range(2)] == ["v2", "v1"]


@pytest.mark.parametrize(("target", "why"), [("v2", "already the champion"), ("v3", "never been.*: v1")])
def test_a_rollback_is_no_way_around_the_gate(workspace, version, target, why):
    promote(workspace, version()), promote(workspace, version()), version("fail")
    with pytest.raises(RefusedError, match=why):
        promotion.rollback(workspace.storage, to=target, actor="tester", reason="")
    assert champion(workspace) == "v2"

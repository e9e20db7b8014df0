"""Rejecting and undoing, as the commands and workflows offer them."""

import json

import pytest

from clickgate.errors import InputError, NothingToDoError, RefusedError
from clickgate.workflows import approving, promoting, status, undoing
from tests.registry.ledgers import promote


def test_a_rejected_version_is_recorded_and_only_a_person_naming_it_can_promote_it(workspace, version, cli):
    promote(workspace, version())
    name = version()

    assert cli("-C", workspace.root, "reject", name, "--reason", "too slow", "--actor", "ann").exit_code == 0

    assert [v.rejected for v in status.status(workspace).versions] == [None, "by ann: too slow"]
    assert "rejected  by ann: too slow" in cli("-C", workspace.root, "status").stdout
    last = status.history(workspace)[-1]
    assert (last.action, last.version, last.champion, last.reason) == ("reject", name, "v1", "too slow")
    for offer in (
        lambda: promoting.offer(workspace, name),
        lambda: approving.propose(workspace, "run", None),
    ):
        with pytest.raises(NothingToDoError, match="rejected by ann: too slow"):
            offer()
    with pytest.raises(NothingToDoError, match="only a person"):
        promote(workspace, name, automatic=True)
    assert promote(workspace, name).champion == name
    assert status.status(workspace).versions[-1].rejected is None
    with pytest.raises(RefusedError, match="roll back"):
        promoting.reject(workspace, name)


def test_the_rolling_names_the_version_and_share_of_each_change(workspace, version, cli):
    promote(workspace, version())
    promote(workspace, version("fail"), role="canary", canary_share=0.004, override=True, reason="a trial")
    assert "canary: v2 on 0.4%" in cli("-C", workspace.root, "status").stdout
    promote(workspace, version(), role="shadow")
    promote(workspace, "v3")
    done = cli("-C", workspace.root, "rollback", "--to", "1", "--json")
    promoting.unfreeze(workspace)

    assert json.loads(done.stdout)["champion"] == "v1"
    assert [(change.version, change.text) for change in status.history(workspace)] == [
        ("v1", "v1 became the champion"),
        ("v2", "v2 became the canary, on 0.4% of traffic, by an override"),
        ("v3", "v3 became the shadow"),
        ("v3", "v3 became the champion in place of v1; the canary v2 ended"),
        ("v1", "v1 became the champion in place of v3; automatic promotion was paused"),
        (None, "Automatic promotion was resumed"),
    ]


def test_a_proposal_names_the_share_and_the_override(workspace, version, monkeypatch):
    monkeypatch.setattr(promoting, "prove", lambda *_: None)
    promote(workspace, version())

    proposal = approving.propose(
        workspace, "run", version("fail"), canary=0.004, override=True, reason="a trial"
    )

    assert proposal.question == "Serve v2 as canary on 0.4% of traffic, overriding its verdict of fail?"
    assert "The reason given: a trial" in proposal.notes
    with pytest.raises(InputError, match=r"between 0 and 1.*not 5"):
        approving.propose(workspace, "another run", "v2", canary=5)


def test_ending_the_shadow_leaves_the_champion_and_a_stale_choice_changes_nothing(workspace, version):
    promote(workspace, version()), promote(workspace, version())
    promote(workspace, version(), role="shadow")
    keys, titles = zip(*((it.key, it.title) for it in undoing.choices(workspace).choices), strict=True)
    assert titles == ("End the shadow v3", "Return from v2 to v1", "Pause automatic promotion")
    with pytest.raises(InputError, match="The shadow is v3, not v1"):
        undoing.undo(workspace, "shadow", "v1")

    serving = undoing.undo_chosen(workspace, keys[0])

    assert (serving.champion, serving.shadow, serving.frozen) == ("v2", None, False)
    with pytest.raises(RefusedError, match="no shadow to end"):
        undoing.undo(workspace, "shadow")
    promote(workspace, version())
    with pytest.raises(RefusedError, match="no longer applies"):
        undoing.undo_chosen(workspace, keys[1])
    assert undoing.undo(workspace, "champion").champion == "v2"
    assert not undoing.undo(workspace, "resume").frozen

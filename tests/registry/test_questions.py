"""A question to a person belongs to one version and one state of the ledger."""

from datetime import timedelta

import pytest

from clickgate.errors import RefusedError
from clickgate.registry import questions
from clickgate.workflows import approving, overview, promoting, status, timeline
from tests.registry.ledgers import add_version, judge, promote

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def asked_twice(workspace, version, monkeypatch):
    """v1 is the champion, and two runs ask about v2."""
    monkeypatch.setattr(promoting, "prove", lambda *_: None)
    promote(workspace, version())
    name = version()
    for run in ("first", "second"):
        approving.propose(workspace, run, name, reason="the requester's")


def open_questions(workspace):
    return sorted(question.asker for question in overview.overview(workspace).questions)


def approvals(workspace):
    return [it.text for it in timeline.timeline(workspace, 100) if it.kind == "approval"]


CLOSING = {
    "v2 was rejected": lambda w: approving.reject(w, "first", actor="ann"),
    "v2 was rejected .by bob": lambda w: promoting.reject(w, "v2", actor="bob"),
    "v2 became the champion": lambda w: (approving.approve(w, "first", actor="ann"), promoting.rollback(w)),
    "v2 became the canary": lambda w: (
        promote(w, "v2", role="canary", canary_share=0.1),
        promoting.withdraw(w, "v2"),
    ),
    "v3 became the shadow": lambda w: promote(w, add_version(w), role="shadow"),
    "the verdict on v2 is now fail": lambda w: judge(w, "v2", "fail"),
}


@pytest.mark.parametrize("cause", CLOSING)
def test_a_closed_question_is_not_listed_asked_again_or_answered(workspace, cause):
    CLOSING[cause](workspace)
    before = status.history(workspace), approvals(workspace)

    for attempt in (
        lambda: approving.approve(workspace, "second", actor="eve"),
        lambda: approving.reject(workspace, "second", actor="eve"),
        lambda: approving.go_ahead(workspace, "second", person="eve"),
        lambda: approving.propose(workspace, "second", "v2"),
    ):
        with pytest.raises(RefusedError, match=f"is closed: {cause}"):
            attempt()

    assert (status.history(workspace), approvals(workspace)) == before
    assert (status.status(workspace).champion, open_questions(workspace)) == ("v1", [])


def test_a_decision_while_the_bento_is_being_tried_still_wins(workspace, monkeypatch):
    monkeypatch.setattr(promoting, "prove", lambda *_: promoting.reject(workspace, "v2"))
    with pytest.raises(RefusedError, match="is closed: v2 was rejected"):
        approving.approve(workspace, "first", actor="ann")


def test_a_pause_or_a_decision_on_another_version_leaves_it_open(workspace, version):
    promoting.freeze(workspace)
    promoting.reject(workspace, version())
    assert open_questions(workspace) == ["first", "second"]
    assert approving.approve(workspace, "first", actor="ann").champion == "v2"


def test_a_question_expires(workspace, monkeypatch):
    monkeypatch.setattr(questions, "LIFETIME", timedelta(0))
    assert "days ago" in approving.why_closed(workspace, "first")
    assert open_questions(workspace) == []


def test_a_repeated_run_keeps_its_question_although_a_newer_version_has_passed(workspace, version):
    assert approving.propose(workspace, "newest", None).question == "Serve v2 as champion?"
    version()
    again = approving.propose(workspace, "newest", None)
    assert (again.question, again.gated.version) == ("Serve v2 as champion?", "v2")
    assert approving.approve(workspace, "newest", actor="ann").champion == "v2"


def test_approving_twice_promotes_and_records_once(workspace):
    for run in ("first", "first", "second"):
        assert approving.approve(workspace, run, actor="ann").champion == "v2"
    assert approvals(workspace) == ["Approved: Serve v2 as champion?"]
    assert [(it.actor, it.reason) for it in status.history(workspace)[1:]] == [("ann", "the requester's")]


def test_an_approval_that_the_rules_refuse_is_not_in_the_timeline(workspace, monkeypatch):
    def differs(*_):
        raise RefusedError("Its Bento gives other scores.")

    monkeypatch.setattr(promoting, "prove", differs)
    with pytest.raises(RefusedError, match="other scores"):
        approving.approve(workspace, "first", actor="ann")
    assert approvals(workspace) == []


def test_a_rejection_is_not_recorded_with_the_requester_s_reason(workspace):
    approving.reject(workspace, "first", actor="ann")
    assert [(it.action, it.actor, it.reason) for it in status.history(workspace)[1:]] == [
        ("reject", "ann", "")
    ]


def test_a_new_run_can_ask_about_a_rejected_version_and_says_so(workspace):
    approving.reject(workspace, "first", actor="ann")
    assert "v2 was rejected before, by ann" in approving.propose(workspace, "third", "v2").notes
    assert approving.approve(workspace, "third", actor="bob").champion == "v2"


@pytest.mark.parametrize("role", ["canary", "shadow"])
def test_rejecting_a_version_that_runs_ends_it_as_announced(workspace, role):
    promote(workspace, "v2", role=role, canary_share=0.1)
    assert f"Rejecting v2 also ends it as the {role}." in approving.propose(workspace, "third", "v2").notes

    serving = approving.reject(workspace, "third", actor="ann")

    assert (serving.champion, serving.canary, serving.shadow, serving.canary_share) == ("v1", None, None, 0)
    assert status.history(workspace)[-1].text == f"v2 was rejected, and ended as the {role}"


def test_an_answer_to_a_question_that_the_ledger_lacks_changes_nothing(workspace):
    with pytest.raises(RefusedError, match="no question of this run"):
        approving.approve(workspace, "unknown", actor="ann")

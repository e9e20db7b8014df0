"""After a batch is removed, what rests on it is marked for good, and there is a way to a clean champion."""

from datetime import timedelta

import polars as pl
import pytest

from clickgate.errors import NothingToDoError, RefusedError
from clickgate.ingestion.sources.simulator import START, Simulator
from clickgate.ingestion.storing import ingest
from clickgate.labels.join import join
from clickgate.registry import deployments, marks, verdicts, versions
from clickgate.registry.registering import judge_again
from clickgate.storage import partitions, records
from clickgate.storage.batches import Removal
from clickgate.workflows import approving, judging, promoting, status, undoing
from clickgate.workflows.planning import plan_training
from clickgate.workflows.replaying import train_in_process
from clickgate.workflows.upkeep import removal
from tests.ingestion.files import as_csv, deliver, impressions, new_workspace
from tests.labels import world
from tests.registry.ledgers import add_version, judge, promote
from tests.simulated import NoFeatures

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("without_checks")]


@pytest.fixture(autouse=True)
def without_bentos(monkeypatch):
    monkeypatch.setattr(promoting, "prove", lambda *_: None)


def remove(workspace, batch):
    removal.remove(workspace, batch, Removal(actor="ana", reason="bots", time=workspace.now()))


@pytest.fixture
def history(tmp_path):
    """v1 is clean. v2 learned a bad batch, v3 started from v2's weights, and v4 was only judged on it."""
    workspace = new_workspace(tmp_path)
    deliver(workspace, as_csv(impressions(10)), "good.csv")
    good = partitions.stored(workspace.ledger, partitions.LOG)
    promote(workspace, add_version(workspace, partitions=good))
    bad = deliver(workspace, as_csv(impressions(20, 10)), "bad.csv").batches[0].id
    both = partitions.stored(workspace.ledger, partitions.LOG)
    promote(workspace, add_version(workspace, partitions=both))
    promote(workspace, add_version(workspace, partitions=good, started_from="v2"))
    judge(workspace, add_version(workspace, partitions=good), "pass", holdout=both[-1])
    return workspace, bad


def marked(workspace):
    return [(mark.version, mark.kind) for mark in marks.every(workspace.ledger)]


def test_marked_versions_are_held_wherever_they_could_be_put_into_service(history, cli):
    workspace, bad = history
    approving.propose(workspace, "asked before", "v4")
    remove(workspace, bad)

    assert marked(workspace) == [("v2", "learned"), ("v3", "learned"), ("v4", "judged")]
    assert [one.verdict for one in status.status(workspace).versions] == ["pass", "fail", "fail", "fail"]
    assert judging.verdict(workspace, "v2").reason.startswith(
        f"v2 learned from batch {bad}, which ana removed"
    )
    for refused, words in (
        (lambda: approving.approve(workspace, "asked before", actor="eve"), "is closed: v4 was judged on"),
        (lambda: approving.propose(workspace, "asked after", "v4"), "v4 was judged on"),
        (lambda: promoting.promote(workspace, "v4", canary=0.1), "v4 was judged on"),
        (lambda: promoting.rollback(workspace), "v2 learned from"),
        (lambda: undoing.undo(workspace, "champion", "v2"), "v2 learned from"),
    ):
        with pytest.raises(RefusedError, match=words):
            refused()
    with pytest.raises(NothingToDoError, match="v4 was judged on"):
        promoting.offer(workspace, "v4")

    proposal = approving.propose(workspace, "insisting", "v4", override=True, reason="it is fine")
    assert "removed batch" in proposal.question and proposal.notes[0].startswith("v4 was judged on")
    assert cli("-C", workspace.root, "rollback", "--override").exit_code == 0
    assert "v2 learned from" in status.history(workspace)[-1].reason


def test_a_return_that_was_offered_before_the_removal_must_be_offered_again(history):
    workspace, bad = history
    before = undoing.returning(workspace, "v2")
    remove(workspace, bad)
    after = undoing.returning(workspace, "v2")

    with pytest.raises(RefusedError, match="no longer applies"):
        undoing.undo_chosen(workspace, before.key)
    assert after.needs_override and after.effect.startswith("v2 learned from")
    assert undoing.undo_chosen(workspace, after.key).champion == "v2"


def test_marks_outlast_a_new_verdict_and_a_second_delivery_which_marks_nothing_new(history):
    workspace, bad = history
    remove(workspace, bad)
    before = marked(workspace)
    ingest(workspace.storage, workspace.config, [str(workspace.root / "bad.csv")])
    later = add_version(workspace, partitions=partitions.stored(workspace.ledger, partitions.LOG))
    for name in ("v2", "v4"):
        judge(workspace, name, "pass")
    marks.update(workspace.storage)

    assert marked(workspace) == before
    outcomes = [verdicts.latest(workspace.ledger, name).outcome for name in ("v2", "v4", later)]
    assert outcomes == ["fail", "pass", "pass"]
    assert approving.propose(workspace, "run", "v4").notes[0].startswith("v4 was judged on")
    remove(workspace, bad)
    assert marked(workspace) == [*before, (later, "learned")]


def test_a_removal_from_before_there_were_marks_is_marked_too(history):
    workspace, bad = history
    remove(workspace, bad)
    with workspace.ledger.transaction() as connection:
        records.delete(connection, ["marks"])
    assert ("v4", "judged") in marked(workspace)


def test_a_version_that_learned_a_removed_batch_is_no_anchor_and_no_starting_point(history):
    workspace, bad = history
    remove(workspace, bad)
    gate = workspace.config.gate.model_copy(update={"anchor": "v2"})
    assert deployments.anchor(workspace.ledger, gate) == "v1"
    reasons = [marks.reason_not_to_start_from(workspace.ledger, v) for v in versions.every(workspace.ledger)]
    assert [bool(reason) for reason in reasons] == [False, True, True, False]


def test_removed_clicks_mark_only_the_versions_that_learned_their_labels(tmp_path):
    workspace, (shown, clicks) = world.workspace_at(tmp_path), world.simulate(per_hour=30)
    for hours in ((0, 3), (3, 6)):
        for rows, are_clicks in ((shown, False), (clicks, True)):
            path = world.saved(tmp_path, world.hours(rows, *hours))
            last = ingest(workspace.storage, workspace.config, [path], clicks=are_clicks).batches[0].id
        join(workspace.storage, workspace.config)
        add_version(workspace, partitions=partitions.stored(workspace.ledger, partitions.LOG))
    remove(workspace, last)
    assert marked(workspace) == [("v2", "learned")]


def test_a_removed_side_table_marks_the_versions_made_while_it_was_stored(tmp_path):
    workspace = new_workspace(tmp_path, entities={"user": {"key": "user_id", "categorical": ["plan"]}})
    add_version(workspace)
    table = deliver(workspace, "user_id,plan\n1,free\n", entity="user").batches[0].id
    add_version(workspace)
    remove(workspace, table)
    add_version(workspace)
    assert marked(workspace) == [("v2", "learned")]


class Days:
    """A workspace that gets a file of simulated rows a day, and trains real models on them."""

    def __init__(self, make_workspace):
        self.workspace, self.day = make_workspace(model="fm-ftrl", entities={}), 0

    def deliver(self, rows=20_000):
        path = self.workspace.root / f"{self.day}.parquet"
        raw = Simulator(users=300).impressions(START + timedelta(days=self.day), timedelta(days=1), rows)
        raw.write_parquet(path)
        self.day += 1
        return ingest(self.workspace.storage, self.workspace.config, [str(path)]).batches[0].id

    def train(self):
        return verdicts.latest(self.workspace.ledger, train_in_process(self.workspace, NoFeatures()))

    def crown(self):
        promote(self.workspace, self.train().version, override=True, reason="for the test")

    def judge_again(self, name):
        version = versions.get(self.workspace.ledger, name)
        return judge_again(self.workspace.storage, self.workspace.config, NoFeatures(), version)

    def is_unseen(self, verdict, *names):
        return all(
            versions.get(self.workspace.ledger, n).manifest.seen_through < verdict.first_time for n in names
        )


def test_the_first_champion_is_replaced_by_a_clean_one_after_its_newest_batch_is_removed(make_workspace):
    days = Days(make_workspace)
    days.deliver()
    bad = days.deliver()
    days.crown()
    planned = plan_training(days.workspace.storage, days.workspace.config)
    remove(days.workspace, bad)
    with pytest.raises(RefusedError, match="removed while this was running"):
        marks.require_no_removal_since(days.workspace.storage, planned.removals)

    clean = days.train()

    assert (clean.outcome, clean.verdict.compared_with, clean.verdict.standing) == ("pass", None, None)
    assert "v1 learned from a removed batch" in clean.reason and days.is_unseen(clean.verdict, "v2")
    assert promote(days.workspace, "v2").champion == "v2"
    assert deployments.anchor(days.workspace.ledger, days.workspace.config.gate) == "v2"
    again = days.judge_again("v1")
    assert (again.outcome, again.verdict.rows) == ("fail", 0)
    assert days.judge_again("v1").report == again.report
    assert pl.read_parquet(days.workspace.files.read(again.probe)).height, "an override needs rows to try"


def test_the_latest_clean_champion_stands_in_until_the_marked_one_can_be_compared(make_workspace):
    days = Days(make_workspace)
    for _ in range(3):
        bad = days.deliver()
        days.crown()
    remove(days.workspace, bad)

    verdict = days.judge_again("v1").verdict
    assert {role: it.name for role, it in verdict.entrants.items()}.items() >= {("substitute", "v2")}
    assert "champion" not in verdict.entrants and days.is_unseen(verdict, "v1", "v2")
    assert verdict.outcome == "fail", "v1 has half the rows of v2, and is held to it"

    days.deliver()
    verdict = days.train().verdict
    assert verdict.compared_with == "v3" and verdict.gain and days.is_unseen(verdict, "v3", "v4")

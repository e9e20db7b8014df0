"""After any sequence of changes and windows, the pages, `status` and `monitor` agree with a plain model."""

import json
import random
import re
import uuid
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from starlette.testclient import TestClient

from clickgate.config.schema import LABEL, SCORE
from clickgate.evaluation.verdict import Verdict
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY
from clickgate.objectives.metrics import Measures
from clickgate.registry import deployments, promotion, verdicts, versions
from clickgate.storage import partitions
from clickgate.storage.manifest import MODEL_FILE, REFERENCE_FILE
from clickgate.workflows import batches, ingesting
from tests.dags.hosting import ADMIN
from tests.evaluation.trials import manifest
from tests.health.world import HOUR, WAIT, with_hour_and_constant
from tests.registry.ledgers import promote

WINDOWS = ("good", "drifted", "thin", "few labels", "chance")
CHANGES = ("promotion", "weak promotion", "rollback", "verdict", "removal")
TONES = {"healthy": "pass", "good": "pass", "alerting": "fail"}
AT_CHANCE = Measures(rows=5_000, auc=0.5, normalised_entropy=1.3)
AS_VALIDATED = Measures(rows=5_000)
"""Without figures of its own, a verdict holds a version to those of its validation rows."""
ROWS = 1_500


@dataclass
class Expected:
    """The rules of health, restated in terms of what each window was made to be."""

    champion: str = "v1"
    weak: set = field(default_factory=set)
    """The versions that were promoted on figures at chance, and so raise no alert at chance."""
    marked: set = field(default_factory=set)
    open_alerts: dict = field(default_factory=dict)
    """For `drift` and `auc`: the version, the end of the latest window with it, and the quiet ones since."""
    states: list = field(default_factory=list)
    is_measured: bool = False
    """The last window closed under today's champion."""

    def serve(self, version):
        self.champion, self.is_measured = version, False

    def close(self, kind, end):
        raised = {"drifted": "drift", "chance": None if self.champion in self.weak else "auc"}.get(kind)
        could_raise = {"thin": (), "few labels": ("drift",)}.get(kind, ("drift", "auc"))
        counted = {
            k: (v, last, quiet + (k in could_raise)) for k, (v, last, quiet) in self.open_alerts.items()
        }
        self.open_alerts = {k: one for k, one in counted.items() if one[0] == self.champion and one[2] < 2}
        self.open_alerts |= {raised: (self.champion, end, 0)} if raised else {}
        self.states.append("alerting" if raised else "good" if kind == "good" else "not judged")
        self.is_measured = True

    @property
    def alerts(self):
        return {kind: end for kind, (version, end, _) in self.open_alerts.items() if version == self.champion}

    @property
    def level(self):
        is_good = self.is_measured and self.states[-1] == "good" and self.champion not in self.marked
        return "alerting" if self.alerts else "healthy" if is_good else "unknown"


class History:
    """Does each step to a real workspace, and tells `expected` what it did."""

    def __init__(self, world, chance):
        self.world, self.workspace, self.chance, self.expected = world, world.workspace, chance, Expected()
        first, self.batches = versions.get(self.workspace.ledger, "v1"), {}
        self.model = versions.load_model(self.workspace.files, first)
        self.files = {name: self.workspace.root / name for name in (MODEL_FILE, REFERENCE_FILE)}
        for name, path in self.files.items():
            path.write_bytes(versions.read_file(self.workspace.files, first, name))
        self.judge("v1", "pass", AS_VALIDATED)

    def take(self, step):
        self.workspace.storage.set_clock(self.workspace.now() + timedelta(seconds=1))
        earlier = promotion.earlier_champions(self.workspace.ledger)
        if step in WINDOWS:
            self.window(step)
        elif step == "verdict":
            self.judge(self.chance.choice([self.expected.champion, *earlier]), "fail", AT_CHANCE)
        elif step == "rollback" and earlier:
            target = self.chance.choice(earlier)
            promotion.rollback(self.workspace.storage, actor="ann", reason="a test", to=target, override=True)
            self.expected.serve(target)
        elif step == "removal" and self.batches:
            version = self.chance.choice([*self.batches][-2:])
            batches.remove(self.workspace, self.batches.pop(version), reason="it was wrong")
            self.expected.marked.add(version)
        else:
            self.promote(is_weak=step == "weak promotion")

    def window(self, kind):
        rows = self.world.impressions(150 if kind == "thin" else ROWS)
        if kind in ("drifted", "thin"):
            rows = rows.with_columns(
                market=pl.when(pl.int_range(pl.len()) % 5 == 0).then(pl.lit("us")).otherwise("market")
            )
        if kind == "chance":  # As many clicks, spread evenly over the scores.
            rank, rate = self.model.score(rows).argsort().argsort(), rows[LABEL].mean()
            rows = rows.with_columns(pl.Series(LABEL, np.floor((rank + 1) * rate) - np.floor(rank * rate)))
        self.world.serve(rows, self.expected.champion)
        self.world.report(rows.sort(LABEL).gather_every(ROWS // 20) if kind == "few labels" else rows)
        self.workspace.storage.set_clock(self.world.time + WAIT)
        self.expected.close(kind, self.world.time)

    def promote(self, *, is_weak):
        """A copy of the first model, which has learned from a batch of its own or is judged on it."""
        ledger, schema = self.workspace.ledger, self.world.schema
        start, file = (
            START + len(versions.every(ledger)) * HOUR,
            self.workspace.root / f"{uuid.uuid4()}.parquet",
        )
        delivered = with_hour_and_constant(self.world.simulator.impressions(start, HOUR, 300))
        delivered.drop(TRUE_PROBABILITY).write_parquet(file)
        [batch] = ingesting.ingest(self.workspace, file).batches
        made, holdout = manifest(schema, family="lr"), {"first_time": start, "last_time": start + HOUR * 0.99}
        if self.chance.random() < 0.5:
            paths = tuple(partition.path for partition in partitions.of_batch(ledger, batch.id))
            lineage, holdout = made.lineage.model_copy(update={"partitions": paths}), {}
            made = made.model_copy(update={"lineage": lineage})
        name = versions.register(self.workspace.storage, self.files, made, uuid.uuid4().hex).name
        self.judge(name, *(("fail", AT_CHANCE) if is_weak else ("pass", AS_VALIDATED)), **holdout)
        promote(self.workspace, name, override=is_weak, reason="a test")
        self.batches[name] = batch.id
        self.expected.serve(name)
        self.expected.weak |= {name} if is_weak else set()

    def judge(self, name, outcome, measures, **holdout):
        champion = deployments.current(self.workspace.ledger).state.champion
        facts = {"champion": champion, "measures": {"challenger": measures}, **holdout}
        verdict = Verdict(outcome=outcome, reason="So it was.", margin=0.001, **facts)
        rows = self.world.history.head(5)
        probe = rows.with_columns(pl.Series(SCORE, self.model.score(rows)))
        verdicts.record(self.workspace.storage, name, verdict, "<main></main>", probe)


def pages_of(workspace, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(workspace.storage.state("airflow")))
    from clickgate.dags.pages import routes
    from clickgate.dags.workspace import AirflowWorkspace

    app = routes.application(AirflowWorkspace.all([workspace.root]))
    app.dependency_overrides[routes.Visitor] = lambda: ADMIN
    client = TestClient(app, base_url=f"http://test/{workspace.config.name}/")
    return lambda path: client.get(path).raise_for_status().text


def tone_of(page):
    return re.search(r'<header class="(\w+)"', page)[1]


def assert_agreement(history, step, command, page):
    expected, monitored, status = history.expected, command("monitor"), command("status")
    health, last = status["health"], next(reversed(expected.states), None)
    assert status["champion"] == expected.champion
    assert (health["level"], health["window_state"]) == (expected.level, last), health
    assert (monitored["health_level"], monitored["window_state"]) == (expected.level, last)
    assert monitored["health"] == health["headline"]
    assert [window["state"] for window in monitored["windows"]] == [last] * (step in WINDOWS)
    assert {version["version"] for version in status["versions"] if version["removed"]} == expected.marked

    alerts = [episode["alert"] for episode in health["alerts"]]
    ends = {a["kind"]: datetime.fromisoformat(a["end"]) for a in alerts if a["kind"] in ("drift", "auc")}
    assert ends == expected.alerts
    assert all(alert["version"] == expected.champion for alert in alerts)

    shown = {name: page(name) for name in ("overview", "monitoring", "versions")}
    for text in shown.values():
        assert tone_of(text) == TONES.get(expected.level, "inconclusive")
        assert f'<h1 id="health">{health["headline"]}</h1>' in text
        assert all(f"windows/{end.timestamp():.0f}" in text for end in ends.values())
    assert re.findall(r'<tr data-state="([^"]+)"', shown["monitoring"]) == expected.states[::-1]
    for version in expected.marked:
        assert re.search(f"{version} (learned from|was judged on) batch", shown["versions"])
        assert re.search(f"marks for good: {version} ", page("overview?events=1000"))
    assert step != "few labels" or "Live AUC" not in shown["overview"]
    if step in WINDOWS:
        text = page(f"windows/{history.world.time.timestamp():.0f}")
        assert (tone_of(text), f'data-state="{last}"' in text) == (TONES.get(last, "inconclusive"), True)
        assert ("Nothing was out of line" in text) == (last == "good")


@pytest.mark.parametrize(
    ("seed", "rounds"),
    [
        pytest.param(0, 1, marks=pytest.mark.integration),
        *(pytest.param(seed, 3, marks=pytest.mark.slow) for seed in range(1, 5)),
    ],
)
@pytest.mark.usefixtures("without_checks")
def test_green_is_only_for_a_champion_that_was_measured_and_found_good(world, cli, monkeypatch, seed, rounds):
    chance = random.Random(seed)
    steps = [*WINDOWS, *CHANGES, "good", "good"] * rounds
    chance.shuffle(steps)
    steps = ["good", "promotion", "removal", "good", *steps]
    history, page = History(world, chance), pages_of(world.workspace, monkeypatch)

    def command(name):
        return json.loads(cli("-C", world.workspace.root, name, "--json").stdout)

    for step in steps:
        history.take(step)
        print(step, history.expected.champion, history.expected.level)
        assert_agreement(history, step, command, page)

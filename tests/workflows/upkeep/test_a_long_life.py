"""Deliveries, removals, edited settings, `clean`, kills, moves and restores, in a seeded random order.

After each step the stored rows equal a plain reference, and the service scores as `predict` does or says
that it is degraded.
"""

import random
import shutil
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial

import numpy as np
import polars as pl
import pytest
import yaml

import clickgate
from clickgate.errors import InputError
from clickgate.feature_repo.store import FeastStore
from clickgate.serving.lookup.publisher import Publisher
from clickgate.storage.pairing import MismatchError
from clickgate.training.data.split import choose_boundaries
from clickgate.workflows import batches, ingesting, maintaining
from clickgate.workflows.upkeep import compaction, inventory
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import START, as_csv, new_workspace, stored
from tests.serving import rig
from tests.workflows.upkeep.interruptions import interrupted

USERS = [f"u{number}" for number in range(6)]
COLUMNS = {"numeric": ["number"], "categorical": ["user_id"], "multi": []}
REQUEST = [{"user_id": user, "number": 1} for user in USERS]
GROWING_FROM = 1_000


def row(number):
    chance = random.Random(number)
    return {
        "impression_id": f"i{number}",
        "number": number,
        "time": (START + timedelta(minutes=number)).replace(tzinfo=None),
        "click": int(number % 3 == 0),
        "bought": int(number % 4 == 0),
        "user_id": chance.choice(USERS),
    }


@dataclass(frozen=True)
class Reference:
    """What must be stored, worked out without the code under test."""

    settings: dict
    own: dict = field(default_factory=dict)
    """By batch, the numbers of the rows that it brought."""
    removed: frozenset = frozenset()
    grown_to: int = GROWING_FROM

    def rows(self):
        numbers = Counter(n for batch, own in self.own.items() if batch not in self.removed for n in own)
        columns, rate = self.settings["columns"], self.settings["clicks"]["negative_rate"]
        shift = timedelta(hours=9 if self.settings["source"]["time_zone"] == "Asia/Tokyo" else 0)
        keeps_copies = self.settings["source"]["keep_copies"] and not columns["id"]
        return sorted(
            (n, START + timedelta(minutes=n) - shift, label, 1 if label else 1 / rate)
            for n in (numbers.elements() if keeps_copies else numbers)
            for label in [row(n)[columns["label"]]]
        )


class Life:
    def __init__(self, folder, seed):
        self.folder, self.chance, self.steps = folder, random.Random(seed), 0
        workspace = new_workspace(
            folder / "0",
            COLUMNS | {"id": "impression_id" if seed % 2 else None},
            entities={"user": {"key": "user_id", "counts": {"window": "7d"}}},
            clock="simulated",
            clicks={"negative_rate": 1.0},
            source={"time_zone": "UTC", "keep_copies": seed % 4 >= 2},
            encoding={"min_count": 1},
            serving={"store_timeout_ms": 30_000},
        )
        workspace.storage.set_clock(START + timedelta(days=3))
        self.root, self.files, self.longest = workspace.root, {}, GROWING_FROM
        self.reference = Reference(yaml.safe_load((self.root / "clickgate.yaml").read_text()))
        self._deliver("first.csv", range(40))
        joined = FeastStore(workspace.storage, workspace.config).join(
            stored(workspace), workspace.config.log_schema
        )
        rig.deploy(workspace, champion=rig.add_version(workspace, joined)[0])
        self.back_up()

    def deliver(self):
        first = self.chance.randrange(200)
        self._deliver(f"{self.steps}.csv", range(first, first + self.chance.randrange(5, 60)))

    def grow(self):
        self.longest += self.chance.randrange(3, 9)
        own = range(self.reference.grown_to, self.longest)
        self._deliver("growing.csv", range(GROWING_FROM, self.longest), own)
        self.reference = replace(self.reference, grown_to=self.longest)

    def deliver_again(self):
        """A removed batch comes back."""
        if batch := self._one_of(self.reference.own.keys() & self.files.keys()):
            self._deliver(*self.files[batch])

    def remove(self):
        if batch := self._one_of(list(self.reference.own)[1:]):
            self._perhaps_killed(partial(batches.remove, self.root, batch, reason="a test"))
            self.reference = replace(self.reference, removed=self.reference.removed | {batch})

    def edit_a_setting(self):
        section, key, values = self.chance.choice(
            [
                ("columns", "label", ["click", "bought"]),
                ("columns", "id", ["impression_id", None]),
                ("clicks", "negative_rate", [1.0, 0.25]),
                ("source", "time_zone", ["UTC", "Asia/Tokyo"]),
            ]
        )
        settings = self.reference.settings
        values.remove(settings[section][key])
        settings = settings | {section: settings[section] | {key: values[0]}}
        (self.root / "clickgate.yaml").write_text(yaml.safe_dump(settings))
        workspace = Workspace.open(self.root)
        with pytest.raises(InputError, match=key):
            choose_boundaries(workspace.storage, workspace.config)
        self._perhaps_killed(partial(batches.redefine_stored, self.root), is_served=False)
        self.reference = replace(self.reference, settings=settings)

    def clean(self):
        workspace = Workspace.open(self.root)
        workspace.storage.set_clock(workspace.now() + timedelta(minutes=15))
        self._perhaps_killed(partial(maintaining.clean, self.root))

    def move(self):
        self.root = self.root.rename(self.folder / f"moved-{self.steps}")

    def back_up(self):
        self.backup = shutil.copytree(self.root, self.folder / f"backup-{self.steps}"), self.reference

    def restore(self):
        """What the manual says to back up. The feature store's state is lost, or is left from later."""
        self._put_back("store", "state/ledger")
        shutil.copy(self.backup[0] / "clickgate.yaml", self.root)
        if self.chance.random() < 0.5:
            shutil.rmtree(self.root / "state" / "feast")
        self.reference = self.backup[1]

    def restore_one_half(self):
        accident = self.chance.choice(["state/ledger", "store", None])
        if accident:
            self._put_back(accident)
        else:
            shutil.rmtree(self.root / "state" / "ledger")
        try:
            maintaining.clean(self.root, dry_run=True)
            # Where only logged traffic differs, the two still match, and it is `doctor` that tells.
            must_reconcile = "reconcile" in " ".join(inventory.take(Workspace.open(self.root)).problems)
        except MismatchError:
            must_reconcile = True
        if must_reconcile:
            assert maintaining.reconcile(self.root).problems == ()

    def check(self):
        workspace = Workspace.open(self.root)
        found = stored(workspace).select("number", "_time", "_label", "_weight").rows()
        assert sorted(found) == self.reference.rows()
        assert inventory.take(workspace).problems == []
        self._check_scores()

    def _check_scores(self):
        """The service goes first, because `predict` brings the features up to date."""
        reply = self._served()
        expected = clickgate.load(self.root).predict(pl.DataFrame(REQUEST))
        workspace = Workspace.open(self.root)
        if reply["degraded"]:
            FeastStore(workspace.storage, workspace.config).publish()
            reply = self._served()
        assert not reply["degraded"]
        np.testing.assert_allclose(reply["scores"], expected, atol=1e-6)
        joined = FeastStore(workspace.storage, workspace.config).join(
            pl.DataFrame(REQUEST), workspace.config.log_schema
        )
        assert joined["user_impressions"].sum() == stored(workspace)["_weight"].sum()

    def _served(self):
        with rig.serving(Workspace.open(self.root)) as client:
            return client.post("/predict", json={"rows": REQUEST}).json()

    def _deliver(self, name, numbers, own=None):
        path = self.root / "incoming" / name
        path.write_text(as_csv([*map(row, numbers)]))
        (batch,) = self._perhaps_killed(partial(ingesting.ingest, self.root, path)).batches
        if own is None:
            self.files[batch.id] = name, numbers
        reference = self.reference
        self.reference = replace(
            reference, own=reference.own | {batch.id: own or numbers}, removed=reference.removed - {batch.id}
        )

    def _perhaps_killed(self, work, *, is_served=True):
        if self.steps and self.chance.random() < 0.4:
            was_killed = interrupted(work, self.chance.randrange(14))
            if was_killed and is_served:
                self._check_scores()
        return work()

    def _one_of(self, names):
        return self.chance.choice(sorted(names)) if names else None

    def _put_back(self, *parts):
        for part in parts:
            shutil.rmtree(self.root / part)
            shutil.copytree(self.backup[0] / part, self.root / part)


STEPS = [
    *(Life.deliver, Life.deliver, Life.grow, Life.grow, Life.deliver_again, Life.remove, Life.edit_a_setting),
    *(Life.clean, Life.move, Life.back_up, Life.restore, Life.restore_one_half),
]


@pytest.mark.usefixtures("without_checks")
@pytest.mark.parametrize(
    ("seed", "rounds"), [(1, 1), *(pytest.param(seed, 4, marks=pytest.mark.slow) for seed in range(2, 8))]
)
@pytest.mark.integration
def test_stored_rows_and_served_scores_stay_right(tmp_path, monkeypatch, seed, rounds):
    monkeypatch.setattr(compaction, "FILES_A_MERGE", 2)
    # The service is seen as it is before its own child process has mended anything.
    monkeypatch.setattr(Publisher, "_publish", lambda _: None)
    life = Life(tmp_path, seed)
    for step in life.chance.sample(STEPS * rounds, len(STEPS) * rounds):
        life.steps += 1
        print(f"Step {life.steps}: {step.__name__}")
        step(life)
        life.check()

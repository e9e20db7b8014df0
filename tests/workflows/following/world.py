"""A workspace on a simulated clock, whose champion follows simulated traffic."""

from datetime import timedelta

import polars as pl

from clickgate.config.loading import override
from clickgate.config.schema import LABEL, TIME
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.objectives.metrics import auc
from clickgate.registry import deployments, updates
from clickgate.storage import partitions
from clickgate.workflows.following.jobs import Jobs
from clickgate.workflows.replaying import promote_if_passed, train_in_process
from clickgate.workflows.scoring import load
from clickgate.workflows.workspace import Workspace
from tests.simulated import as_stored

MINUTE = timedelta(minutes=1)


class World:
    """There are 100 impressions a second."""

    def __init__(self, workspace, now):
        self.workspace, self.now, self.jobs = workspace, now, Jobs()

    @classmethod
    def with_a_champion(cls, make_workspace, model, **changes):
        settings = {"entities": {}, "clock": "simulated", "promotion": {"approval": "automatic"}}
        workspace = make_workspace(model=model, training={"hidden": [32, 32]}, **settings | changes)
        return cls.trained_in(workspace)

    @classmethod
    def trained_in(cls, workspace):
        world = cls(workspace, START)
        world.deliver(world.traffic(minutes=5))
        assert promote_if_passed(
            workspace, train_in_process(workspace, FeastStore(workspace.storage, workspace.config))
        )
        return world

    def traffic(self, minutes=1, *, rows=6_000, drift=False):
        raw = Simulator().impressions(self.now, minutes * MINUTE, minutes * rows, drift=drift)
        return as_stored(raw, self.workspace.config.log_schema).drop(TRUE_PROBABILITY)

    def deliver(self, rows):
        self.now = rows[TIME][-1].replace(second=0, microsecond=0) + MINUTE
        self.workspace.storage.set_clock(self.now)
        partitions.append(self.workspace.storage, partitions.LOG, rows)

    def go_on(self, minutes, change=lambda rows: rows, **options):
        for _ in range(minutes):
            self.deliver(change(self.traffic(**options)))
            self.learn()

    def learn(self):
        while self.jobs.learn(self.workspace):
            pass

    @property
    def update(self):
        ledger = self.workspace.ledger
        return updates.line_of(ledger, deployments.current(ledger).state.champion).served

    def auc(self, version=None, **options):
        rows = self.traffic(minutes=5, **options)
        return auc(rows[LABEL], load(self.workspace, version).model.score(rows))

    def change(self, **settings):
        self.workspace = Workspace.of(self.workspace.root, override(self.workspace.config, settings))


def shuffled(rows):
    return rows.with_columns(pl.col(LABEL).shuffle(rows[TIME][0].minute))


def losing_clicks(share):
    def change(rows):
        is_lost = pl.int_range(pl.len()).shuffle(0) < share * pl.len()
        return rows.with_columns(pl.when(is_lost).then(0.0).otherwise(LABEL).cast(pl.Float32).alias(LABEL))

    return change

"""A workspace with a quickly fitted champion, and traffic for it.

`World.service` sends traffic through the real service. `World.serve` writes the prediction log directly: it
is for faults that no healthy service logs, and for many windows. A test holds it to the service's own log.
"""

import copy
import shutil
import tempfile
import uuid
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from clickgate.config.schema import ID, LABEL, SCORE, TIME
from clickgate.features.encoding.encoder import Encoder
from clickgate.features.views import views
from clickgate.health.monitor import monitor_traffic
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.monitoring.project import EvidentlyProject
from clickgate.registry import deployments, versions
from clickgate.runtime.workers import HERE
from clickgate.scoring.compile import DeepFwFMWeights, write_deepfwfm
from clickgate.scoring.model import load
from clickgate.storage import partitions
from clickgate.storage.manifest import IN_VALIDATION, MODEL_FILE, REFERENCE_FILE
from clickgate.workflows.workspace import Workspace
from tests.evaluation.trials import manifest
from tests.serving import rig
from tests.simulated import as_stored

HOUR = timedelta(hours=1)
WAIT = timedelta(minutes=30)
LAUNCH = START + timedelta(days=3)


def add_version(workspace, rows, *, noise=0.0):
    """Logistic regression on the first 85% of `rows`; `noise` spoils its weights."""
    schema = workspace.config.log_schema
    train = rows.head(int(0.85 * rows.height))
    encoder = Encoder.fit(train.lazy(), schema.fields, workspace.config.encoding)
    encoded, count, fields = encoder.encode(train), encoder.feature_count, len(schema.fields)
    starts = np.arange(train.height + 1) * encoded.ids.shape[1]
    matrix = sparse.csr_array((encoded.values.ravel(), encoded.ids.ravel(), starts), (train.height, count))
    fitted = LogisticRegression(C=0.1, tol=1e-3).fit(matrix, train[LABEL].to_numpy())
    linear = fitted.coef_[0] + np.random.default_rng(0).normal(0, noise, count)
    weights = DeepFwFMWeights(
        fitted.intercept_[0],
        linear,
        np.zeros((count, 0)),
        np.zeros((fields, 0)),
        np.zeros((fields, fields)),
        [],
        None,
    )
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder) / name for name in (MODEL_FILE, REFERENCE_FILE)}
        write_deepfwfm(files[MODEL_FILE], schema, encoder, weights, family="lr")
        marked = rows.with_columns((pl.int_range(pl.len()) >= train.height).alias(IN_VALIDATION))
        sample = marked.filter(
            pl.col(IN_VALIDATION) | (pl.int_range(pl.len()) % -(-train.height // 25_000) == 0)
        )
        sample.with_columns(pl.Series(SCORE, load(files[MODEL_FILE]).score(sample))).write_parquet(
            files[REFERENCE_FILE]
        )
        return versions.register(
            workspace.storage, files, manifest(schema, family="lr"), uuid.uuid4().hex
        ).name


def deploy(workspace, **state):
    seen = deployments.current(workspace.ledger)
    deployments.change(workspace.storage, seen, "promote", seen.state.but(**state), actor="test", reason="")


def with_hour_and_constant(raw):
    """Two columns that must never raise an alarm: one follows the clock, and one never changes."""
    return raw.with_columns(hour=pl.col("time").dt.hour(), market=pl.lit("eu"))


class World:
    def __init__(
        self, make_workspace, *, seed=0, join=lambda rows, schema: rows, shape=lambda raw: raw, **settings
    ):
        columns = {
            "numeric": ["price", "scroll_depth", "hour"],
            "categorical": ["user_id", "ad_id", "site", "device", "country", "placement", "market"],
        }
        columns |= settings.pop("columns", {})
        self.workspace = make_workspace(
            "demo", **{"clock": "simulated", "entities": {}, "columns": columns, **settings}
        )
        self.schema, self.simulator, self.time = self.workspace.config.log_schema, Simulator(seed), LAUNCH
        self.features = SimpleNamespace(workers_for=lambda _: HERE, join=join, publish=lambda: None)
        self.shape = shape
        self.workspace.storage.set_clock(LAUNCH)
        self.history = self._stored(self.simulator.impressions(START, LAUNCH - START, 45_000))
        deploy(self.workspace, champion=add_version(self.workspace, self.history))

    def copy(self, folder):
        """Cheaper than fitting another champion."""
        other = copy.copy(self)
        other.workspace = Workspace.open(shutil.copytree(self.workspace.root, folder))
        return other

    def impressions(self, rows=3_000, *, drift=False):
        """Those of the next hour."""
        self.workspace.storage.set_clock(max(self.time, self.workspace.now()))
        self.time += HOUR
        return self._stored(self.simulator.impressions(self.time - HOUR, HOUR, rows, drift=drift))

    @contextmanager
    def service(self):
        """Gives `send(rows)`, which has the real service score rows and hear of their clicks."""

        def send(rows, *, requests=1, without=()):
            columns = self.schema.columns
            asked = rows.rename({ID: columns.id, TIME: columns.time}).drop(
                LABEL, "_weight", TRUE_PROBABILITY, *without
            )
            # A request's first user decides who scores it, so no user is split between requests.
            for part in asked.with_columns(part=pl.col("user_id").hash() % requests).partition_by(
                "part", include_key=False
            ):
                client.post("/predict", json={"rows": rig.as_json(part)}).raise_for_status()
            for part in rows.iter_slices(5_000):
                events = {
                    "shown": part[ID].to_list(),
                    "clicked": part.filter(pl.col(LABEL) == 1)[ID].to_list(),
                }
                client.post("/feedback", json=events).raise_for_status()
            client.server.log.flush()

        with rig.serving(self.workspace) as client:
            yield send

    def serve(self, rows, version="v1", role="champion", **logged):
        assert self.schema.columns.position is None, "only the real service holds the position"
        model = versions.load_model(self.workspace.files, versions.get(self.workspace.ledger, version))
        frame = rows.drop(LABEL, "_weight", TRUE_PROBABILITY).with_columns(
            pl.Series(SCORE, model.score(rows)),
            _version=pl.lit(version),
            _role=pl.lit(role),
            _route=pl.lit("predict"),
            _degraded=pl.lit(False),
            _feature_age=pl.lit(None, pl.Float64),
            _propensity=pl.lit(None, pl.Float64),
            _views=pl.lit(f",{','.join(view.name for view in views(self.schema))},"),
        )
        partitions.append(self.workspace.storage, partitions.PREDICTIONS, frame.with_columns(**logged))

    def report(self, rows, *, after=timedelta(minutes=1)):
        """Each row was shown, and clicked if its label says so."""
        events = rows.select(ID, pl.col(TIME) + after, clicked=pl.col(LABEL) == 1)
        partitions.append(self.workspace.storage, partitions.FEEDBACK, events)

    def hour(self, change=lambda rows: rows, rows=3_000, *, drift=False):
        served = change(self.impressions(rows, drift=drift))
        self.serve(served)
        self.report(served)
        return served

    def monitor(self, at=None, **options):
        self.workspace.storage.set_clock(at or self.time + WAIT)
        return monitor_traffic(
            self.workspace.storage,
            self.workspace.config,
            self.features,
            EvidentlyProject(self.workspace.storage, self.workspace.config),
            **options,
        )

    def log(self):
        stored = partitions.stored(self.workspace.ledger, partitions.LOG)
        return pl.concat(
            [partitions.scan(self.workspace.storage, p).collect() for p in stored] or [self.history.clear()]
        )

    def _stored(self, raw):
        return self.features.join(
            as_stored(self.shape(with_hour_and_constant(raw)), self.schema), self.schema
        )

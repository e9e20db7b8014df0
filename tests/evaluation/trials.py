"""Holdouts and models whose true AUCs are known."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from scipy.special import expit, logit, ndtri

from clickgate.config.schema import LABEL, TIME, WEIGHT, Columns, Schema
from clickgate.evaluation.judge import Contender, Holdout
from clickgate.storage.manifest import Lineage, Manifest

SEEN = datetime(2026, 1, 1, tzinfo=UTC)
CLICK_RATE = 0.2
AUC = 0.75


class Trial:
    """A model's signal is d * label + noise, so its AUC is Phi(d / sqrt 2) and its score is calibrated."""

    def __init__(self, rows=20_000, seed=0, *, users=None, task="binary"):
        self.random = np.random.default_rng(seed)
        self.labels = (self.random.random(rows) < CLICK_RATE).astype(np.float64)
        self._shared_noise = self.random.normal(size=rows)
        self.device = self.random.choice(3, rows, p=[0.6, 0.35, 0.05])
        self.rows = pl.DataFrame(
            {
                LABEL: self.labels,
                "device": pl.Series(self.device).cast(pl.String),
                "price": self.random.lognormal(size=rows),
                "user": pl.Series(self.random.integers(users or 1, size=rows)).cast(pl.String),
            }
        ).with_columns(pl.lit(SEEN + timedelta(hours=1)).alias(TIME), pl.lit(1.0).alias(WEIGHT))
        columns = Columns(
            label="y", categorical=("device",), numeric=("price",), user="user" if users else None
        )
        self.schema = Schema(task=task, columns=columns)

    @property
    def holdout(self):
        return Holdout(self.rows, self.schema)

    def scores(self, auc=AUC, likeness=0.99):
        """Two models' noises have the correlation `likeness`."""
        separation = np.sqrt(2) * ndtri(auc)
        own = self.random.normal(size=len(self.labels))
        noise = np.sqrt(likeness) * self._shared_noise + np.sqrt(1 - likeness) * own
        signal = separation * self.labels + noise
        return expit(logit(CLICK_RATE) + separation * signal - separation**2 / 2)

    def model(self, name, auc=AUC, likeness=0.99):
        return contender(name, self.scores(auc, likeness))


def contender(name, scores, **changes):
    return Contender(
        name, scores, **{"seen_through": SEEN, "weight_bytes": 10**6, "microseconds_per_row": 2.0, **changes}
    )


def manifest(schema, **changes):
    lineage = Lineage(
        code_version="0.1.0",
        seed=7,
        settings={},
        partitions=("partitions/log/a.parquet",),
        train_rows=80_000,
        validation_rows=10_000,
        first_time=SEEN,
    )
    return Manifest(
        **{"family": "deepfwfm", "log_schema": schema, "seen_through": SEEN, "lineage": lineage, **changes}
    )

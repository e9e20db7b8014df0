"""The peers of the quality benchmark. Each picks its settings on validation rows, from the grid beside it."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import polars as pl
import scipy.sparse as sp
from numpy.typing import NDArray

from clickgate.config.encoding import Encoding
from clickgate.config.schema import LABEL, Schema
from clickgate.features.encoding.encoder import Encoded, Encoder
from clickgate.objectives.metrics import auc

Scores = list[NDArray]
"""Of the validation rows and of the test rows."""


@dataclass(frozen=True)
class Splits:
    schema: Schema
    frames: tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]
    """Training, validation and test rows, with their Feast features."""

    @cached_property
    def labels(self) -> list[NDArray]:
        return [frame[LABEL].to_numpy() for frame in self.frames]

    @cached_property
    def numbers(self) -> list[NDArray]:
        names = [field.name for field in self.schema.fields if field.kind == "numeric"]
        return [frame.select(names).to_numpy() for frame in self.frames]

    def encoded(self, min_count: float) -> tuple[Encoder, list[Encoded]]:
        settings = Encoding(min_count=int(min_count))
        encoder = Encoder.fit(self.frames[0].lazy(), self.schema.fields, settings)
        return encoder, [encoder.encode(frame) for frame in self.frames]


@dataclass(frozen=True)
class Peer:
    fit_and_score: Callable[..., Scores]
    grid: dict[str, tuple[float, ...]]
    """The first value of each setting is where the search starts."""

    def tune(self, splits: Splits) -> tuple[dict[str, float], Scores]:
        """Search one setting after another with seed 0. Returns the best, and their scores."""
        tried: dict[tuple[float, ...], Scores] = {}

        def quality(settings: dict[str, float]) -> float:
            if (key := tuple(settings.values())) not in tried:
                tried[key] = self.fit_and_score(splits, 0, **settings)
            return auc(splits.labels[1], tried[key][0])

        best = {name: values[0] for name, values in self.grid.items()}
        for name, values in self.grid.items():
            best = max((best | {name: value} for value in values), key=quality)
        return best, tried[tuple(best.values())]


def _logistic_regression(splits: Splits, seed: int, *, c: float, min_count: float, numbers: float) -> Scores:
    """One-hot categories and buckets, and beside them each number's standardised logarithm."""
    from sklearn.linear_model import LogisticRegression

    encoder, parts = splits.encoded(min_count)
    logs = [np.sign(part) * np.log1p(np.abs(part)) for part in splits.numbers]
    mean, deviation = np.nanmean(logs[0], 0), np.nanstd(logs[0], 0) + 1e-9
    train, *others = (
        sp.hstack([_one_hot(part, encoder), numbers * np.nan_to_num((log - mean) / deviation)], "csr")
        for part, log in zip(parts, logs, strict=True)
    )
    model = LogisticRegression(C=c, solver="newton-cg", random_state=seed).fit(train, splits.labels[0])
    return [model.predict_proba(rows)[:, 1] for rows in others]


def _one_hot(part: Encoded, encoder: Encoder) -> sp.csr_matrix:
    rows, slots = part.ids.shape
    parts = part.values.flatten(), part.ids.flatten(), np.arange(rows + 1) * slots
    return sp.csr_matrix(parts, (rows, encoder.feature_count))


def _lightgbm(splits: Splits, seed: int, *, min_count: float, **settings: float) -> Scores:
    """Raw numbers, and LightGBM's own handling of categories."""
    import lightgbm

    encoder, parts = splits.encoded(min_count)
    slots = [
        slot for slot, field in enumerate(encoder.slot_fields) if encoder.fields[field].kind != "numeric"
    ]
    first_ids = encoder.offsets[encoder.slot_fields[slots]]
    tables = [
        np.hstack([np.where(part.values[:, slots] != 0, part.ids[:, slots] - first_ids, np.nan), numbers])
        for part, numbers in zip(parts, splits.numbers, strict=True)
    ]
    train, validation = (
        lightgbm.Dataset(table, labels, categorical_feature=list(range(len(slots))))
        for table, labels in itertools.islice(zip(tables, splits.labels, strict=True), 2)
    )
    fixed = {"objective": "binary", "metric": "auc", "learning_rate": 0.03, "bagging_fraction": 0.8}
    fixed |= {"bagging_freq": 1, "min_data_in_leaf": 100, "seed": seed, "verbosity": -1}
    stop = lightgbm.early_stopping(60, verbose=False)
    model = lightgbm.train(fixed | settings, train, 3_000, [validation], callbacks=[stop])
    return [np.asarray(model.predict(table)) for table in tables[1:]]


def _fuxictr(name: str, splits: Splits, seed: int, *, min_count: float, **settings: float) -> Scores:
    from benchmarks.peers.fuxictr_models import fit_and_score

    encoder, parts = splits.encoded(min_count)
    return fit_and_score(name, encoder, list(zip(parts, splits.labels, strict=True)), seed, **settings)


_DEEP_GRID: dict[str, tuple[float, ...]] = {
    "l2": (0.1, 0.03, 0.3, 1),
    "rate": (0.001, 0.0003, 0.003),
    "width": (256, 64, 400),
    "layers": (2, 3),
    "min_count": (2, 10),
    "dropout": (0, 0.3),
}
PEERS = {
    "logistic regression": Peer(
        _logistic_regression, {"c": (0.05, 0.01, 0.02, 0.1, 0.2), "min_count": (2, 1, 5), "numbers": (1, 0)}
    ),
    "LightGBM": Peer(
        _lightgbm,
        {
            "min_count": (100, 20, 500, 2_000),
            "num_leaves": (31, 7, 15, 63, 127, 255),
            "feature_fraction": (0.5, 0.25),
            "cat_l2": (10, 100, 1_000),
            "max_cat_to_onehot": (4, 1_000),
        },
    ),
    "FuxiCTR DeepFM": Peer(partial(_fuxictr, "DeepFM"), _DEEP_GRID),
    "FuxiCTR DCNv2": Peer(partial(_fuxictr, "DCNv2"), _DEEP_GRID),
}

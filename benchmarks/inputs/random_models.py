"""DeepFwFMs with random weights and random masks, at the size of the public sets."""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.inputs import shaped_logs
from clickgate.config.encoding import Encoding
from clickgate.features.encoding.encoder import Encoder
from clickgate.scoring.compile import DeepFwFMWeights, Floats, write_deepfwfm


@dataclass(frozen=True)
class World:
    shape: shaped_logs.Shape
    encoder: Encoder
    dense: DeepFwFMWeights
    rows: pl.DataFrame

    @classmethod
    def of(cls, shape: shaped_logs.Shape, rows: int) -> "World":
        settings = Encoding(min_count=1)
        encoder = Encoder.fit(shaped_logs.every_value(shape).lazy(), shape.schema.fields, settings)
        return cls.around(encoder, shape, rows)

    @classmethod
    def around(cls, encoder: Encoder, shape: shaped_logs.Shape, rows: int) -> "World":
        random, fields, size = np.random.default_rng(0), len(encoder.fields), shape.embedding_size

        def draw(spread: float, *dimensions: int) -> Floats:
            return spread * random.standard_normal(dimensions, np.float32)

        dense = DeepFwFMWeights(
            bias=-1.0,
            linear=draw(0.1, encoder.feature_count),
            embeddings=draw(0.1, encoder.feature_count, size),
            field_linear=draw(0.1, fields, size),
            pairs=draw(0.3, fields, fields),
            layers=[(draw(0.07, m, n), draw(0.1, m)) for n, m in pairwise((fields * size, *shape.hidden))],
            output=draw(0.1, shape.hidden[-1]),
        )
        return cls(shape, encoder, dense, shaped_logs.rows(shape, rows))

    def masked(self, d: float, r: float, f: float, linear: float = 0) -> DeepFwFMWeights:
        """Each part with that share of its weights, chosen at random, set to zero."""
        random, dense = np.random.default_rng(1), self.dense
        assert dense.linear is not None

        def mask(weights: Floats, share: float) -> Floats:
            return weights * (random.random(weights.shape, np.float32) >= share)

        return replace(
            dense,
            layers=[(mask(matrix, d), bias) for matrix, bias in dense.layers],
            pairs=mask(dense.pairs, r),
            embeddings=mask(dense.embeddings, f),
            linear=mask(dense.linear, linear),
        )

    def compile(self, weights: DeepFwFMWeights, path: Path, precision: str = "float32") -> Path:
        write_deepfwfm(path, self.shape.schema, self.encoder, weights, family="deepfwfm", precision=precision)
        return path

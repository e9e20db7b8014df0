"""Small models with random weights and a field of every kind, and their bundles."""

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.encoding import Encoding
from clickgate.config.ftrl import Hashing
from clickgate.config.schema import Columns
from clickgate.features.encoding.encoder import Encoder
from clickgate.ingestion.values.cells import conform
from clickgate.scoring import hashed
from clickgate.scoring.compile import write_deepfwfm
from clickgate.scoring.library import bundle
from clickgate.scoring.model import load
from tests.scoring.test_kernel import random_weights

FIELDS = {"numeric": ("price",), "categorical": ("site", "user"), "multi": ("tags",), "vectors": ("look",)}
KNOWN = [
    "a",
    "b",
    "7",
    "-7",
    "007",
    "7.5",
    "true",
    "false",
    "a b",
    "Köln",
    "x" * 8,
    "x" * 9,
    "long " * 9 + "text",
    "1",
    "2",
]


def usual_rows(count, seed=0):
    random = np.random.default_rng(seed)
    return {
        "price": [
            f"{number:.2f}" for number in random.lognormal(2, 3, count) * random.choice([1, -1], count)
        ],
        "site": random.choice(KNOWN, count).tolist(),
        "user": [f"user-{number}" for number in random.integers(0, 60, count)],
        "tags": [",".join(random.choice(KNOWN, random.integers(0, 6))) for _ in range(count)],
        "look": [" ".join(f"{number:.3f}" for number in random.normal(size=3)) for _ in range(count)],
        "pairs": [f"p{number}:0.5 q" for number in random.integers(0, 9, count)],
    }


class Sample:
    """`kind` is `buckets` or `log_squared` for a network, or `hashed`."""

    def __init__(self, folder, kind, version="v1", lanes=8):
        sparse = ("pairs",) * (kind == "hashed")
        self.config = Config(
            columns=Columns(label="y", sparse=sparse, **FIELDS), model="fm-ftrl" if sparse else "deepfwfm"
        )
        self.schema, path = self.config.log_schema, folder / f"{kind}.model"
        self.names = [name for name, _ in self.schema.fields]
        if kind == "hashed":
            random, slots = np.random.default_rng(0), np.arange(0, 2**12, 2)
            rows = random.normal(0, 0.1, (len(slots), 11)).astype(np.float32)
            weights = hashed.HashedWeights(-1.0, 0.9, slots, rows, random.normal(0, 0.02, len(self.names)))
            hashed.write_hashed(path, self.schema, Hashing(bits=12, crosses=(("site", "tags"),)), weights)
        else:
            encoder = Encoder.fit(
                self.conformed(usual_rows(3_000)).lazy(),
                self.schema.fields,
                Encoding(numbers=kind, buckets=200),
            )
            weights = random_weights(encoder, d=0.8, r=0.5, f=0.6)
            precision = "int8" if kind == "buckets" else "float32"
            write_deepfwfm(path, self.schema, encoder, weights, family="deepfwfm", precision=precision)
        self.model, self.bundle = load(path), folder / f"{kind}-{version}.bundle"
        self.bundle.write_bytes(bundle.build(version, path.read_bytes(), [], self.config, lanes))

    def conformed(self, texts):
        frame = pl.DataFrame(texts, dict.fromkeys(texts, pl.String))
        return frame.select(conform(frame.schema, self.schema.fields, self.schema))

    def expected(self, texts):
        return self.model.score(self.conformed(texts))


def encoded(texts):
    return {name: [None if text is None else text.encode() for text in own] for name, own in texts.items()}

"""Compiles the scoring kernels of a new install in a child process, so that its first score need not wait."""

import subprocess
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import polars as pl

from clickgate.config.encoding import Encoding
from clickgate.config.schema import Columns, Schema
from clickgate.features.encoding.encoder import Encoder
from clickgate.runtime.children import child
from clickgate.runtime.native.jit import is_cached
from clickgate.scoring import network_kernel
from clickgate.scoring.compile import DeepFwFMWeights, write_deepfwfm
from clickgate.scoring.model import load


def compiling_meanwhile() -> AbstractContextManager[object]:
    """Fill the kernels' cache during the block, unless that has been done."""
    if is_cached(network_kernel.score):
        return nullcontext()
    return child([sys.executable, "-m", __name__], stderr=subprocess.DEVNULL)


def _score_a_tiny_model() -> None:
    """The machine code is the same for all models without a history."""
    schema, rows = Schema(columns=Columns(label="click", categorical=("ad",))), pl.DataFrame({"ad": ["a"]})
    encoder = Encoder.fit(rows.lazy(), schema.fields, Encoding())
    table, one = np.ones((encoder.feature_count, 1)), np.ones((1, 1))
    with tempfile.TemporaryDirectory() as folder:
        weights, path = DeepFwFMWeights(0.0, None, table, one, one, [], None), Path(folder, "model")
        write_deepfwfm(path, schema, encoder, weights, family="fm")
        model = load(path)
    model.score(rows)
    model.score_columns({}, 1)


if __name__ == "__main__":
    _score_a_tiny_model()

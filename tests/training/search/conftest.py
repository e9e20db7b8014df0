"""A workspace whose clicks depend on planted fields, one pair of them, and on none of the noise."""

import shutil
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import clickgate
from clickgate.ingestion.sources.simulator import START
from clickgate.workflows.workspace import Workspace

SETTINGS = """\
# Our click model.
name: planted
model: fwfm
columns:
  label: click
  time: time
  id: id
  numeric: [price, noise_number]  # price is in dollars
  categorical: [site, shape, colour, noise_id, noise_flag]
training:
  # Short, for tests.
  epochs: 6
pruning: {epochs: 2}
gate: {margin: 0.005}
"""


def planted_log(rows=20_000, day=0, days=4):
    random = np.random.default_rng(day)
    site, shape, colour, hidden = (random.integers(size, size=rows) for size in (10, 3, 3, 2))
    price = random.lognormal(size=rows)
    logits = -1.5 + 0.35 * (site - 4.5) - 0.5 * np.log(price) + 1.0 * (shape + colour > 2) + hidden
    seconds = np.sort(random.integers(days * 86_400, size=rows))
    return pl.DataFrame(
        {
            "id": [f"{day}-{row}" for row in range(rows)],
            "time": [START + timedelta(days=day, seconds=int(second)) for second in seconds],
            "click": (random.random(rows) < 1 / (1 + np.exp(-logits))).astype(int),
            "site": site,
            "shape": shape,
            "colour": colour,
            "price": price,
            "unlisted": hidden,
            "noise_number": random.random(rows),
            "noise_id": random.integers(2_000, size=rows),
            "noise_flag": random.integers(2, size=rows),
        }
    )


@pytest.fixture(scope="session")
def ingested(tmp_path_factory):
    workspace = Workspace.create(tmp_path_factory.mktemp("planted"), SETTINGS)
    planted_log().write_csv(workspace.root / "log.csv")
    clickgate.ingest(workspace.root, workspace.root / "log.csv")
    return workspace.root


@pytest.fixture(scope="session")
def trained(ingested, tmp_path_factory):
    root = shutil.copytree(ingested, tmp_path_factory.mktemp("trained") / "copy")
    assert clickgate.train(root).verdict == "pass"
    return root


@pytest.fixture
def root(ingested, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(ingested, tmp_path / "copy")

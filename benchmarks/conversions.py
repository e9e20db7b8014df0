"""Learning from conversions that are still coming in, against waiting for them and against ignoring that.

The log is simulated: 48 days, in the last 28 of which new ads are launched. Half of the purchases come after
a day and a quarter after a week, and dear things take longer. Each way trains the default pruned model on the
same rows, and is measured on the next two days' clicks with their final labels.
"""

import statistics
import tempfile
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.harness import options, progress, report
from clickgate.config import Config
from clickgate.config.loading import override, preset_text
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.sources import simulated_outcomes as outcomes
from clickgate.ingestion.sources.simulator import START, TRUE_PROBABILITY, Simulator
from clickgate.ingestion.storing import ingest
from clickgate.objectives import objectives_of
from clickgate.objectives.metrics import auc, log_loss
from clickgate.scoring.model import CompiledModel, load
from clickgate.storage.manifest import MODEL_FILE
from clickgate.training.builders import builder_for
from clickgate.training.data.building import build_dataset
from clickgate.training.data.dataset import Dataset
from clickgate.workflows.workspace import Workspace

FIRST, END = START - timedelta(days=20), START + timedelta(days=28)
OBJECTIVES = {"bought": {"after": "click", "wait": "30d"}}
_ESTABLISHED_ADS = 600


def ways(config: Config) -> dict[str, list[pl.Expr]]:
    """How each way changes the labelled rows."""
    maturity = pl.col(objectives_of(config.log_schema)[1].maturity)
    return {
        "corrected": [],
        "waiting for full labels": [(maturity == 1).cast(pl.Float32)],
        "young rows as negatives": [(maturity > 0).cast(pl.Float32)],
    }


def trained(dataset: Dataset, config: Config, folder: Path) -> CompiledModel:
    """What the pipeline would ship."""
    builder, dense, pruned = builder_for(config), folder / "dense", folder / "pruned"
    builder.train(dataset, config, dense, None, None)
    builder.finish(
        dataset, config, dense, pruned, builder.prune(dataset, config, dense, pruned, None).sparsity, folder
    )
    return load(folder / MODEL_FILE)


def one_seed(seed: int, rows: int, folder: Path) -> dict[str, dict[str, float]]:
    simulator, workspace = Simulator(seed), Workspace.create(folder / "workspace", preset_text("demo"))
    workspace = workspace.with_config(
        override(workspace.config, {"entities": {}, "objectives": OBJECTIVES, "seed": seed})
    )
    storage, config = workspace.storage, workspace.config
    log = outcomes.with_outcomes(simulator.impressions(FIRST, END - FIRST, rows), seed)
    log.drop(outcomes.BOUGHT_TIME).write_parquet(folder / "log.parquet")
    outcomes.purchases_by(log, END).write_parquet(folder / "bought.parquet")
    ingest(storage, config, [str(folder / "log.parquet")])
    ingest(storage, config, [str(folder / "bought.parquet")], objective="bought")
    whole = build_dataset(storage, config, FeastStore(storage, config), folder / "whole")

    later = outcomes.with_outcomes(simulator.impressions(END, timedelta(days=2), 500_000), seed)
    truth = (later[TRUE_PROBABILITY] * later[outcomes.TRUE_PURCHASE]).to_numpy()
    clicked, bought = later["click"].to_numpy() == 1, later[outcomes.BOUGHT_TIME].is_not_null().to_numpy()
    is_new = later["ad_id"].str.strip_prefix("ad-").cast(int).to_numpy() >= _ESTABLISHED_ADS
    found = {}
    for name, changes in ways(config).items():
        progress(f"Seed {seed}: {name}")
        train, validation = (
            [rows.with_columns(changes) for rows in whole.frames(part)] for part in ("train", "validation")
        )
        dataset = Dataset.write(folder / name / "data", config.log_schema, train, validation)
        scores = trained(dataset, config, folder / name).score_objectives(later)
        predicted = scores["click"] * scores["bought"]
        found[name] = {
            "predicted_over_true": predicted.sum() / truth.sum(),
            "on_new_ads": predicted[is_new].sum() / truth[is_new].sum(),
            "log_loss": log_loss(bought[clicked], scores["bought"][clicked]),
            "auc": auc(bought[clicked], scores["bought"][clicked]),
            "click_auc": auc(clicked, scores["click"]),
        }
    return found


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--seeds", type=int, default=3)
    arguments, runs = parser.parse_args(), []
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as folder:
            runs.append(one_seed(seed, arguments.rows, Path(folder)))
    details: dict[str, Any] = {
        name: {key: np.round([run[name][key] for run in runs], 4).tolist() for key in figures}
        for name, figures in runs[0].items()
    }
    ours, *others = (statistics.mean(one["log_loss"]) for one in details.values())
    report({"log_loss": min(others) / ours}, details, as_json=arguments.json)


if __name__ == "__main__":
    main()

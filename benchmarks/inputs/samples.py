"""The real samples, ingested and joined through Feast as the product does it."""

import hashlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from benchmarks.harness import REAL_LOGS, check, progress
from clickgate.config import Config
from clickgate.config.loading import override, parse_config, preset_text
from clickgate.feature_repo.store import FeastStore
from clickgate.features.dataset import Dataset
from clickgate.features.split import TICK, choose_boundaries, rows_between
from clickgate.logs import partitions
from clickgate.storage.workspace import Workspace

_FILES: dict[str, dict[str | None, str]] = {
    "criteo": {None: "train.tsv.gz"},
    "avazu": {None: "train.csv.gz"},
    "kuairand": {None: "log.csv.gz", "user": "users.csv.gz", "video": "videos.csv.gz"},
}


@dataclass(frozen=True)
class Sample:
    config: Config
    dataset: Dataset
    test: pl.DataFrame
    """The last 15% of the rows."""


def sample(name: str, cache: Path) -> Sample:
    """Made once under `cache`, and again if the preset's columns change."""
    config = override(parse_config(preset_text(name)), {"split": {"validation": 0.1, "holdout": 0.15}})
    folder = cache / f"{name}-{hashlib.sha256(config.log_schema.model_dump_json().encode()).hexdigest()[:12]}"
    if not (folder / "test.parquet").exists():
        check((REAL_LOGS / name).is_dir(), f"the {name} sample is not in {REAL_LOGS}")
        progress(f"Ingesting and joining the {name} sample")
        with tempfile.TemporaryDirectory() as root:
            Workspace.create(root, preset_text(name))
            _build(name, Workspace(Path(root).resolve(), config), folder)
    return Sample(config, Dataset.open(folder), pl.read_parquet(folder / "test.parquet"))


def _build(name: str, workspace: Workspace, folder: Path) -> None:
    from clickgate.logs.ingest import ingest
    from clickgate.pipeline.data import build_dataset

    for entity, file in _FILES[name].items():
        ingest(workspace, [str(REAL_LOGS / name / file)], entity=entity)
    schema, stored = workspace.config.log_schema, partitions.stored(workspace, partitions.LOG)
    boundaries = choose_boundaries(workspace)
    build_dataset(workspace, FeastStore(workspace), folder, boundaries)
    end = max(partition.last_time for partition in stored) + TICK
    rows = rows_between(workspace, stored, schema, boundaries.holdout_from, end)
    FeastStore(workspace).join(rows, schema).write_parquet(folder / "test.parquet")

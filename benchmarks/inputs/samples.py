"""The real samples, ingested and joined through Feast as the product does it."""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from benchmarks.harness import REAL_LOGS, check, progress
from clickgate.config import Config
from clickgate.config.loading import override, parse_config, preset_text
from clickgate.config.schema import TIME, Columns, FurtherObjective
from clickgate.config.source import Source
from clickgate.config.values import MICROSECOND
from clickgate.feature_repo.store import FeastStore
from clickgate.ingestion.reading import read_for_scoring
from clickgate.ingestion.sources.simulator import START
from clickgate.storage import partitions
from clickgate.training.data.dataset import Dataset
from clickgate.training.data.shards import SHARD_ROWS
from clickgate.training.data.split import choose_boundaries, rows_between
from clickgate.workflows.workspace import Workspace

FILES: dict[str, dict[str | None, str]] = {
    "criteo": {None: "train.tsv.gz"},
    "avazu": {None: "train.csv.gz"},
    "kuairand": {None: "log.csv.gz", "user": "users.csv.gz", "video": "videos.csv.gz"},
}
_WITHOUT_TIMES = {"frappe": ("train", None, "valid"), "movielens": ("train", "valid", "test")}
"""The files to train, validate and report on. Frappe validates on the last twentieth of its training file."""


@dataclass(frozen=True)
class Sample:
    config: Config
    dataset: Dataset
    test: pl.DataFrame
    """The last 15% of the rows, or the set's own file."""


def sample(name: str, cache: Path, objectives: Sequence[str] = ()) -> Sample:
    """Made once under `cache`, and again if the preset's columns or the further `objectives` change."""
    if name in _WITHOUT_TIMES:
        return _already_split(name, cache / name)
    config = override(
        parse_config(preset_text(name)),
        {"split": {"validation": 0.1, "holdout": 0.15}, "objectives": {one: {} for one in objectives}},
    )
    folder = cache / f"{name}-{hashlib.sha256(config.log_schema.model_dump_json().encode()).hexdigest()[:12]}"
    if not (folder / "test.parquet").exists():
        check((REAL_LOGS / name).is_dir(), f"the {name} sample is not in {REAL_LOGS}")
        progress(f"Ingesting and joining the {name} sample")
        with tempfile.TemporaryDirectory() as root:
            Workspace.create(root, preset_text(name))
            _build(name, Workspace.of(Path(root).resolve(), config), folder)
    return Sample(config, Dataset.open(folder), pl.read_parquet(folder / "test.parquet"))


def census(cache: Path) -> Sample:
    """The MMoE paper's set, for income and never married. A tenth of its training file validates."""
    check((REAL_LOGS / "census").is_dir(), f"census is not in {REAL_LOGS}")
    paths = [REAL_LOGS / "census" / f"{part}.csv.gz" for part in ("train", "test")]
    every, left_out = pl.read_csv(paths[0]), ("income_50k", "marital_stat", "education", "instance_weight")
    numbers = (
        "age",
        "wage_per_hour",
        "capital_gains",
        "capital_losses",
        "stock_dividends",
        "num_emp",
        "weeks_worked",
    )
    categories = tuple(name for name in every.columns if name not in (*left_out, *numbers))
    words = {*every["income_50k"], *every["marital_stat"]}
    config = Config(
        name="census",
        source=Source.model_validate(
            {"labels": {word: int(word in ("50000+.", "Never married")) for word in words}}
        ),
        columns=Columns(label="income_50k", numeric=numbers, categorical=categories),
        objectives={"marital_stat": FurtherObjective()},
    )
    train, test = (
        pl.concat(read_for_scoring(path, config, config.log_schema, to_measure=True)).with_columns(
            pl.lit(START).alias(TIME)
        )
        for path in paths
    )
    cut = -train.height // 10
    return Sample(
        config, Dataset.write(cache / "census", config.log_schema, [train[:cut]], [train[cut:]]), test
    )


def _already_split(name: str, folder: Path) -> Sample:
    """Every column is a category."""
    check((REAL_LOGS / name).is_dir(), f"{name} is not in {REAL_LOGS}")
    paths = [part and REAL_LOGS / name / f"{part}.csv.gz" for part in _WITHOUT_TIMES[name]]
    label, *names = pl.read_csv(str(paths[0]), n_rows=1).columns
    lists = tuple(column for column in names if column == "genre")
    categories = tuple(column for column in names if column not in lists)
    config = Config(
        name=name, columns=Columns(label=label, categorical=categories, multi=lists, multi_separator="|")
    )
    train, validation, test = (
        pl.concat(read_for_scoring(path, config, config.log_schema)).with_columns(pl.lit(START).alias(TIME))
        if path
        else pl.DataFrame()
        for path in paths
    )
    if validation.is_empty():
        train, validation = train[: -train.height // 20], train[-train.height // 20 :]
    return Sample(
        config, Dataset.write(folder, config.log_schema, train.iter_slices(SHARD_ROWS), [validation]), test
    )


def _build(name: str, workspace: Workspace, folder: Path) -> None:
    from clickgate.ingestion.storing import ingest
    from clickgate.training.data.building import build_dataset

    for entity, file in FILES[name].items():
        ingest(workspace.storage, workspace.config, [str(REAL_LOGS / name / file)], entity=entity)
    schema, stored = workspace.config.log_schema, partitions.stored(workspace.ledger, partitions.LOG)
    boundaries = choose_boundaries(workspace.storage, workspace.config)
    build_dataset(
        workspace.storage,
        workspace.config,
        FeastStore(workspace.storage, workspace.config),
        folder,
        boundaries,
    )
    end = max(partition.last_time for partition in stored) + MICROSECOND
    rows = rows_between(workspace.storage, workspace.config, stored, schema, boundaries.holdout_from, end)
    FeastStore(workspace.storage, workspace.config).join(rows, schema).write_parquet(folder / "test.parquet")

"""Trained models beside the random masks: their AUC, size and speed."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.harness import REAL_LOGS, per_row, progress, with_speed_up
from benchmarks.inputs import shaped_logs
from benchmarks.inputs.samples import Sample, sample
from benchmarks.peers.scoring import Scorer, dense_runtimes
from clickgate.config import Config
from clickgate.config.encoding import Encoding
from clickgate.config.loading import override
from clickgate.config.schema import LABEL
from clickgate.features.encoding.columns import Columns
from clickgate.features.encoding.encoder import Encoder
from clickgate.models import export, weights
from clickgate.objectives import CLICKS
from clickgate.objectives.metrics import Floats, auc
from clickgate.scoring import file
from clickgate.scoring.model import load
from clickgate.storage.manifest import DENSE_WEIGHTS_FILE, MODEL_FILE, PARENT_FILE, sparsity_label
from clickgate.training.data.dataset import Dataset
from clickgate.training.search.building import train_dense, train_pruned

_BATCH, _TIMED_ROWS, _ROWS_WITHOUT_THE_SAMPLE = 512, 16_384, 150_000
_SINGLE_ROWS = 2_000
SMALL_LAYERS = (25, 25, 25)
Table = dict[str, dict[str, Any]]


def sizes(small: Path, dense: Path) -> dict[str, Any]:
    """`smaller` is the lower of the two ratios, on disk and resident, of the weights alone."""
    found = {}
    for name, path in (("memory", small), ("dense", dense)):
        vocabulary = sum(
            part.nbytes for part in file.section("encoder", file.read(path.read_bytes())[1]).values()
        )
        found[name] = {"on_disk": path.stat().st_size - vocabulary, "resident": load(path).weight_bytes}
    return {
        "smaller": min(found["dense"][where] / found["memory"][where] for where in found["dense"]),
        "weight_bytes": found,
        "vocabulary_bytes": {"on_disk": vocabulary, "resident": load(small).vocabulary_bytes},
    }


def _simulated(rows: int, folder: Path) -> Sample:
    """Every value is kept, so that 1.6 million rows give over a million features."""
    frame, tenth = shaped_logs.rows(shaped_logs.CRITEO, rows), rows // 10
    config = Config(columns=shaped_logs.CRITEO.schema.columns, encoding=Encoding(min_count=1))
    train, validation = frame[: -2 * tenth].iter_slices(250_000), [frame[-2 * tenth : -tenth]]
    return Sample(
        config, Dataset.write(folder / "data", config.log_schema, train, validation), frame[-tenth:]
    )


def trained_models(folder: Path, cache: Path | None, simulated_rows: int | None) -> tuple[Table, Table]:
    """Each model's figures, and the `latency` profile's races with raw values in."""
    if simulated_rows or not (REAL_LOGS / "criteo").is_dir():
        data = _simulated(simulated_rows or _ROWS_WITHOUT_THE_SAMPLE, folder)
    else:
        data = sample("criteo", cache or folder)
    progress(f"Training on {data.dataset.summary.train_rows:,} rows of {data.config.name}")
    folder = folder / "trained"
    models = {"fm-ftrl": train_dense(data.dataset, override(data.config, {"model": "fm-ftrl"}), folder)}
    models["dense"] = train_dense(data.dataset, data.config, folder)
    found: Table = {name: {} for name in models}
    for profile in ("latency", "memory"):
        # A stage may lose what the size benchmark allows.
        config = override(data.config, {"pruning": {"profile": profile, "tolerance": 0.002}})
        models[profile], sparsity = train_pruned(data.dataset, config, folder)
        found[profile] = {"kept": sparsity_label(sparsity)}
    small = override(data.config, {"training": {"hidden": SMALL_LAYERS}, "pruning": {"sparsity": {"D": 0}}})
    train_dense(data.dataset, small, folder / "small")
    models["small"], sparsity = train_pruned(data.dataset, small, folder / "small")
    found["small"] = {"kept": f"dense 25³, {sparsity_label(sparsity)}"}
    found["memory"] |= sizes(folder / MODEL_FILE, folder / PARENT_FILE)

    parent, rows = weights.load(folder / DENSE_WEIGHTS_FILE), data.test[:_TIMED_ROWS].rechunk()
    found["dense"]["features"] = parent.encoder.feature_count
    runtimes = dense_runtimes(export.as_deepfwfm(parent.network))
    peers = {name: _WithOurEncoder(parent.encoder, runtime) for name, runtime in runtimes.items()}
    scorers = {name: model.score for name, model in (models | peers).items()}
    times = per_row(scorers, [(frame,) for frame in rows.iter_slices(_BATCH)])
    for name, scorer in scorers.items():
        found.setdefault(name, {})["auc"] = auc(data.test[LABEL], scorer(data.test))
        found[name]["raw_values_in"] = times[name]

    names = [name for name, _ in models["latency"].schema.fields]
    singles = [([{n: [row[n]] for n in names}],) for row in rows[:_SINGLE_ROWS].iter_rows(named=True)]
    racing = {"clickgate": models["latency"], **peers}
    alone = {name: partial(_score_alone, model) for name, model in racing.items()}
    return found, {
        f"raw_{_BATCH}": with_speed_up({"clickgate": times["latency"], **{n: times[n] for n in peers}}),
        "raw_1": with_speed_up(per_row(alone, singles)),
    }


@dataclass(frozen=True)
class _WithOurEncoder:
    encoder: Encoder
    runtime: Scorer

    def score(self, frame: pl.DataFrame) -> Floats:
        return CLICKS.scores(self.runtime(*self.encoder.encode(frame)))

    def score_columns(self, columns: Columns, rows: int) -> Floats:
        return CLICKS.scores(self.runtime(*self.encoder.encode_columns(columns, rows)))


def _score_alone(model: Any, one_row: list[Columns]) -> Floats:
    """As the service passes it."""
    return model.score_columns(one_row[0], 1)


def plot(trained: Table, target: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for (name, found), marker in zip(trained.items(), "os^vXP*D", strict=False):
        label = f"{name}: {found['kept']}" if "kept" in found else name
        axes.scatter(found["raw_values_in"], found["auc"], 70, marker=marker, label=label)
    axes.set(xscale="log", xlabel="µs a row, raw values to score (batch 512, one thread)", ylabel="AUC")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("{x:g}")
    axes.margins(0.15)
    axes.grid(alpha=0.3, which="both")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(target, dpi=130)

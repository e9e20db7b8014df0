"""Trained models beside the random masks: their AUC, size and speed."""

from pathlib import Path
from typing import Any

from benchmarks.harness import REAL_LOGS, per_row, progress
from benchmarks.inputs import shaped_logs
from benchmarks.inputs.samples import Sample, sample
from benchmarks.peers.scoring import dense_runtimes
from clickgate.config import Config
from clickgate.config.encoding import Encoding
from clickgate.config.loading import override
from clickgate.config.schema import LABEL
from clickgate.features.dataset import Dataset
from clickgate.measures.metrics import auc
from clickgate.models import export, weights
from clickgate.registry.manifest import DENSE_WEIGHTS_FILE, MODEL_FILE, PARENT_FILE, sparsity_label
from clickgate.scoring import file
from clickgate.scoring.model import load
from clickgate.workbench.building import train_dense, train_pruned

_BATCH, _TIMED_ROWS, _ROWS_WITHOUT_THE_SAMPLE = 512, 16_384, 150_000
_RUNTIME = "dense, on ONNX Runtime"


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


def trained_models(folder: Path, cache: Path | None, simulated_rows: int | None) -> dict[str, dict[str, Any]]:
    if simulated_rows or not (REAL_LOGS / "criteo").is_dir():
        data = _simulated(simulated_rows or _ROWS_WITHOUT_THE_SAMPLE, folder)
    else:
        data = sample("criteo", cache or folder)
    progress(f"Training on {data.dataset.summary.train_rows:,} rows of {data.config.name}")
    folder = folder / "trained"
    models = {"fm-ftrl": train_dense(data.dataset, override(data.config, {"model": "fm-ftrl"}), folder)}
    models["dense"] = train_dense(data.dataset, data.config, folder)
    found: dict[str, dict[str, Any]] = {name: {} for name in (_RUNTIME, *models)}
    for profile in ("latency", "memory"):
        # A stage may lose what the size benchmark allows.
        config = override(data.config, {"pruning": {"profile": profile, "tolerance": 0.002}})
        models[profile], sparsity = train_pruned(data.dataset, config, folder)
        found[profile] = {"kept": sparsity_label(sparsity)}
    found["memory"] |= sizes(folder / MODEL_FILE, folder / PARENT_FILE)

    parent = weights.load(folder / DENSE_WEIGHTS_FILE)
    runtime = dense_runtimes(export.as_deepfwfm(parent.network))["onnxruntime"]
    scorers: dict[str, Any] = {name: model.score for name, model in models.items()}
    scorers[_RUNTIME] = lambda frame: runtime(*parent.encoder.encode(frame))
    found["dense"]["features"] = parent.encoder.feature_count
    batches = [(frame,) for frame in data.test[:_TIMED_ROWS].rechunk().iter_slices(_BATCH)]
    for name, microseconds in per_row(scorers, batches).items():
        found[name] |= {"auc": auc(data.test[LABEL], scorers[name](data.test)), "raw_values_in": microseconds}
    return found


def plot(trained: dict[str, dict[str, Any]], target: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for (name, found), marker in zip(trained.items(), "Xos^v", strict=True):
        label = f"{name}: {found['kept']}" if "kept" in found else name
        axes.scatter(found["raw_values_in"], found["auc"], 70, marker=marker, label=label)
    axes.set(xscale="log", xlabel="µs a row, raw values to score (batch 512, one thread)", ylabel="AUC")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("{x:g}")
    axes.margins(0.15)
    axes.grid(alpha=0.3, which="both")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(target, dpi=130)

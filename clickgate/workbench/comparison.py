"""Several families side by side on one data set. The holdout stays the gate's alone."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from clickgate.config import Config
from clickgate.config.values import Frozen
from clickgate.features.dataset import Dataset
from clickgate.registry.manifest import sparsity_label
from clickgate.runtime.progress import say
from clickgate.storage.files import whole_file
from clickgate.tasks import Task
from clickgate.workbench.building import Assessment, assess, one_window_earlier, train_dense, train_pruned


class Entry(Frozen):
    model: str
    sparsity: dict[str, float]
    assessment: Assessment

    @property
    def label(self) -> str:
        return f"{self.model} {sparsity_label(self.sparsity)}".strip()


def compare(dataset: Dataset, configs: Sequence[Config], folder: Path, *, pruned: bool) -> Iterator[Entry]:
    """Each model is judged on `dataset`'s validation rows, and stops early on the rows just before them."""
    earlier = one_window_earlier(dataset, folder / "data")
    for config in configs:
        say(f"Training {config.model}")
        model, sparsity = train_dense(earlier, config, folder / "model"), dict[str, float]()
        if pruned:
            model, sparsity = train_pruned(earlier, config, folder / "model")
        yield Entry(
            model=config.model, sparsity=sparsity, assessment=assess(model, dataset.frames("validation"))
        )


def plot(entries: Sequence[Entry], task: Task, target: Path) -> None:
    """Quality against scoring time, in the format that `target`'s suffix names."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    for entry, marker in zip(entries, itertools.cycle("osD^vP")):
        found = entry.assessment
        quality = getattr(found.measures, task.metric.lower())
        if quality is not None:
            low, high = found.auc_interval or (quality, quality)
            label = f"{entry.label} ({found.weight_bytes / 1e6:.2f} MB)"
            errors = [[quality - low], [high - quality]]
            axes.errorbar(found.microseconds_per_row, quality, errors, fmt=marker, capsize=3, label=label)
    axes.set(
        xscale="log",
        xlabel="µs a row, raw values to score",
        ylabel=task.metric + (", 95% interval" if entries[0].assessment.auc_interval else ""),
    )
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    with whole_file(target) as scratch:
        figure.savefig(scratch, format=target.suffix[1:])

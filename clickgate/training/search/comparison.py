"""Several families side by side on one data set. The holdout stays the gate's alone."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from clickgate.config import Config
from clickgate.config.values import Frozen
from clickgate.objectives import Task
from clickgate.storage.files import whole_file
from clickgate.storage.manifest import sparsity_label
from clickgate.training.search.building import Assessment, assess
from clickgate.training.search.trials import Bench

logger = logging.getLogger(__name__)


class Entry(Frozen):
    model: str
    sparsity: dict[str, float]
    assessment: Assessment

    @property
    def label(self) -> str:
        return f"{self.model} {sparsity_label(self.sparsity)}".strip()


def compare(bench: Bench, configs: Sequence[Config]) -> Iterator[Entry]:
    """Each model is judged on the validation rows, and stops early on the rows just before them."""
    earlier, whole = bench.datasets(bench.today)
    for config in configs:
        logger.info(f"Training {config.model}")
        model, sparsity = bench.build(earlier, config)
        assessment = assess(model, whole.frames("validation"))
        yield Entry(model=config.model, sparsity=sparsity, assessment=assessment)


def plot(entries: Sequence[Entry], task: Task, target: Path) -> None:
    """Plot quality against scoring time, in the format that `target`'s suffix names."""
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

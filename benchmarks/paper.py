"""The DeepLight paper's experiments.

On a sample they run with clickgate's own training, a split by time and a smaller CIN. With `--file`, a
whole Criteo or Avazu file, they run with the paper's settings. Each line gives its AUC, and its lead over
the first line of its table with a paired 95% interval.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import check, options, progress, report
from benchmarks.inputs.paper_data import whole_file
from benchmarks.inputs.samples import Sample, sample
from clickgate.config import Config
from clickgate.config.loading import override
from clickgate.config.schema import LABEL, WEIGHT
from clickgate.models.families import FAMILIES
from clickgate.objectives import CLICKS
from clickgate.objectives.intervals import TWO_SIDED_95, auc_influence
from clickgate.objectives.metrics import as_floats
from clickgate.scoring.model import CompiledModel
from clickgate.training.search.building import assess, never_pruned, train_dense, train_pruned
from clickgate.training.search.comparison import Entry, plot

SHAPES: dict[str, dict[str, Any]] = {
    "criteo": {"embedding_size": 10, "hidden": [400] * 3},
    "avazu": {"embedding_size": 20, "hidden": [300] * 3},
    "frappe": {"embedding_size": 32, "hidden": [400] * 3},
}
LATENCY = {"criteo": {"D": 0.99, "R": 0.95, "F": 0.4}, "avazu": {"D": 0.98, "R": 0.9}}
LATENCY["frappe"] = LATENCY["criteo"]
SAMPLE_CIN = [16, 16]
WARM_UP_EPOCHS = 2


@dataclass(frozen=True)
class Line:
    entry: Entry
    scores: NDArray[np.floating]


@dataclass
class Laboratory:
    """Trains each model once, however many experiments ask for it."""

    data: Sample
    base: Config
    folder: Path
    parents: dict[str, tuple[Path, CompiledModel]] = field(default_factory=dict)
    lines: dict[str, Line] = field(default_factory=dict)

    def dense(self, model: str = "deepfwfm", **training: Any) -> Line:
        config = override(self.base, {"model": model, "training": training} if training else {"model": model})
        note = "".join(f", {name} {value}" for name, value in training.items())
        return self._line(model + note, {}, self._parent(config)[1])

    def pruned(self, sparsity: dict[str, float], model: str = "deepfwfm", threshold: str = "global") -> Line:
        """At exactly `sparsity`, whatever it costs."""
        name, key = (
            model + (", a threshold a field," if threshold == "field" else ""),
            f"{model} {sparsity} {threshold}",
        )
        if key not in self.lines:
            pruning = {
                "sparsity": dict.fromkeys("DCRFL", 0) | sparsity,
                "tolerance": 1,
                "embedding_threshold": threshold,
            }
            config = override(self.base, {"model": model})
            if config.training.method == "paper":
                config = override(config, {"training": {"epochs": WARM_UP_EPOCHS}})
            folder, _ = self._parent(config)
            compiled, _ = train_pruned(self.data.dataset, override(config, {"pruning": pruning}), folder)
            self.lines[key] = self._line(name, sparsity, compiled)
        return self.lines[key]

    def _parent(self, config: Config) -> tuple[Path, CompiledModel]:
        if (key := config.model_dump_json()) not in self.parents:
            folder = self.folder / f"model-{len(self.parents)}"
            self.parents[key] = folder, train_dense(self.data.dataset, config, folder)
        return self.parents[key]

    def _line(self, name: str, sparsity: dict[str, float], model: CompiledModel) -> Line:
        entry = Entry(model=name, sparsity=sparsity, assessment=assess(model, [self.data.test]))
        progress(f"{entry.label}: AUC {entry.assessment.measures.auc}")
        return Line(entry, model.score(self.data.test))


def dense_models(lab: Laboratory) -> Iterator[Line]:
    return map(lab.dense, reversed(FAMILIES))


def sparsity(lab: Laboratory) -> Iterator[Line]:
    yield lab.dense()
    for part, shares in {"D": (0.9, 0.98, 0.99), "R": (0.9, 0.95), "F": (0.4, 0.8, 0.9)}.items():
        yield from (lab.pruned({part: share}) for share in shares)
    yield lab.pruned(LATENCY[lab.base.name])


def small_networks(lab: Laboratory) -> Iterator[Line]:
    yield from (lab.pruned({"D": 0.99}), lab.pruned({"D": 0.98}))
    yield from (lab.dense(hidden=[width] * 3) for width in (25, 15))


def small_embeddings(lab: Laboratory) -> Iterator[Line]:
    yield from (lab.pruned({"F": 0.8}), lab.pruned({"F": 0.9}))
    yield from (
        lab.dense(embedding_size=SHAPES[lab.base.name]["embedding_size"] // times) for times in (5, 10)
    )


def thresholds(lab: Laboratory) -> Iterator[Line]:
    return (lab.pruned({"F": 0.9}, threshold=threshold) for threshold in ("global", "field"))


def sparse_models(lab: Laboratory) -> Iterator[Line]:
    yield lab.pruned(LATENCY[lab.base.name])
    deep = {part: share for part, share in LATENCY[lab.base.name].items() if part != "R"}
    yield from (lab.pruned(deep, model) for model in ("deepfm", "nfm"))
    yield lab.pruned(deep | {"C": deep["D"]}, "xdeepfm")


EXPERIMENTS: dict[str, Callable[[Laboratory], Iterator[Line]]] = {
    experiment.__name__: experiment
    for experiment in (sparsity, small_networks, small_embeddings, thresholds, dense_models, sparse_models)
}


def table(lines: list[Line], data: Sample) -> dict[str, dict[str, float | None]]:
    influences = [
        auc_influence(*as_floats(data.test[LABEL], line.scores, data.test[WEIGHT])) for line in lines
    ]
    found = {}
    for line, influence in zip(lines, influences, strict=True):
        low, high = (influence - influences[0]).estimate().interval(TWO_SIDED_95)
        assessment = line.entry.assessment
        found[line.entry.label] = {
            "auc": assessment.measures.auc,
            "lead": (low + high) / 2,
            "plus_or_minus": (high - low) / 2,
            "weight_bytes": assessment.weight_bytes,
            "microseconds_per_row": assessment.microseconds_per_row,
        }
    return found


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("logs", nargs="?", choices=list(SHAPES), default="criteo")
    parser.add_argument("--file", type=Path, help="the whole set's train.txt or train.csv")
    parser.add_argument("--only", action="append", choices=list(EXPERIMENTS))
    parser.add_argument("--cache", type=Path, help="a folder for the joined sample")
    parser.add_argument("--plot", type=Path, help="a picture of every model's AUC against its speed")
    arguments = parser.parse_args()
    name = arguments.logs
    check(not (arguments.file and name == "frappe"), "--file is for Criteo and Avazu")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = (
            whole_file(name, arguments.file, folder)
            if arguments.file
            else sample(name, arguments.cache or folder)
        )
        shape = SHAPES[name] | ({} if arguments.file else {"cin": SAMPLE_CIN})
        lab = Laboratory(data, never_pruned(override(data.config, {"training": shape})), folder)
        results = {title: list(EXPERIMENTS[title](lab)) for title in arguments.only or EXPERIMENTS}
    if arguments.plot:
        entries = {line.entry.label: line.entry for lines in results.values() for line in lines}
        plot(list(entries.values()), CLICKS, arguments.plot)
    report({}, {title: table(lines, data) for title, lines in results.items()}, as_json=arguments.json)


if __name__ == "__main__":
    main()

"""One pruned model for several objectives, against a model for each and against MMoE, on two real sets.

`quality` trains three seeds of each at default settings, and measures them on rows that none has seen. `cost`
times one objective against three on KuaiRand, and needs a quiet machine. `--cache` keeps each run's scores.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from benchmarks.harness import options, per_row, progress, report
from benchmarks.inputs.samples import Sample, census, sample
from clickgate.config import Config
from clickgate.config.loading import override
from clickgate.config.schema import LABEL
from clickgate.objectives import Objective
from clickgate.objectives.intervals import TWO_SIDED_95, Influence, auc_influence
from clickgate.objectives.metrics import group_numbers
from clickgate.scoring.engines import FieldEngine
from clickgate.scoring.model import CompiledModel
from clickgate.storage.manifest import sparsity_label
from clickgate.training.data.dataset import Dataset
from clickgate.training.search.building import train_dense, train_pruned

SEEDS = (0, 1, 2)
KUAIRAND = ("long_view", "is_like", "is_profile_enter")
OURS, SEPARATE, OUR_MMOE, PEER = "shared bottom", "separate models", "our mmoe", "torch-rechub's MMoE"


def pruned(dataset: Dataset, config: Config) -> tuple[CompiledModel, str]:
    with tempfile.TemporaryDirectory() as folder:
        train_dense(dataset, config, Path(folder))
        model, sparsity = train_pruned(dataset, config, Path(folder))
    return model, sparsity_label(sparsity)


def alone(data: Sample, objective: Objective, folder: Path) -> tuple[Dataset, Config]:
    """The same rows and features, with this objective as the only label."""
    config = override(
        data.config,
        {"columns": {"label": objective.name}, "objectives": dict.fromkeys(data.config.objectives)},
    )
    train, validation = (
        [frame.with_columns(pl.col(objective.column).alias(LABEL)) for frame in data.dataset.frames(part)]
        for part in ("train", "validation")
    )
    return Dataset.write(folder / f"alone-{objective.name}", config.log_schema, train, validation), config


def together(data: Sample, family: str, seed: int) -> tuple[NDArray, str]:
    model, kept = pruned(data.dataset, override(data.config, {"model": family, "seed": seed}))
    return np.stack([*model.score_objectives(data.test).values()]), kept


def apart(data: Sample, seed: int) -> tuple[NDArray, str]:
    runs = []
    for objective in data.dataset.objectives:
        with tempfile.TemporaryDirectory() as folder:
            dataset, config = alone(data, objective, Path(folder))
            runs.append(pruned(dataset, override(config, {"seed": seed})))
    return np.stack([model.score(data.test) for model, _ in runs]), "; ".join(kept for _, kept in runs)


class Peer:
    """The first seed tunes it."""

    def __init__(self, data: Sample) -> None:
        self._data, self._chosen = data, dict[str, float]()

    def __call__(self, seed: int) -> tuple[NDArray, str]:
        from benchmarks.peers.mmoe import GRID, PeerMMoE

        peer = PeerMMoE(self._data.dataset, self._data.test)
        tried = [
            (*peer.fit_and_score(seed, **settings), settings)
            for settings in ([self._chosen] if self._chosen else GRID)
        ]
        _, scores, self._chosen = max(tried, key=lambda run: run[0])
        return scores, str(self._chosen)


def runs_of(data: Sample, name: str, run: Callable[[int], tuple[NDArray, str]]) -> tuple[NDArray, list[str]]:
    """The scores, [seeds, objectives, rows], and a note on each seed's run."""
    if not (kept := data.dataset.folder / f"{name}.npz").exists():
        progress(f"Training {name} on {data.config.name}")
        scores, notes = zip(*map(run, SEEDS), strict=True)
        np.savez(kept, scores=np.stack(scores), notes=np.array(notes))
    with np.load(kept) as found:
        return found["scores"], found["notes"].tolist()


def mean_of(influences: list[Influence]) -> Influence:
    return Influence(
        statistics.mean(one.value for one in influences), np.mean([one.terms for one in influences], 0)
    )


def quality(data: Sample, contenders: list[str]) -> dict[str, Any]:
    """Each contender's mean AUCs, and our lead with half its paired 95% interval, by user."""
    trainers: dict[str, Callable[[int], tuple[NDArray, str]]] = {
        OURS: partial(together, data, "deepfwfm"),
        SEPARATE: partial(apart, data),
        OUR_MMOE: partial(together, data, "mmoe"),
        PEER: Peer(data),
    }
    user, objectives = data.config.columns.user, data.dataset.objectives
    users, found = group_numbers(data.test[user]) if user else None, {}
    aucs: dict[str, dict[str, Influence]] = {}
    for name in contenders:
        scores, notes = runs_of(data, name, trainers[name])
        aucs[name] = {}
        for objective, by_seed in zip(objectives, scores.swapaxes(0, 1), strict=True):
            labels = data.test[objective.column].to_numpy().astype(float)
            aucs[name][objective.name] = mean_of(
                [auc_influence(labels, one.astype(float), np.ones_like(labels)) for one in by_seed]
            )
        aucs[name]["mean"] = mean_of(list(aucs[name].values()))
        found[name] = {"runs": notes} | {
            key: _figures(own, aucs.get(OURS, {}).get(key), users) for key, own in aucs[name].items()
        }
    return found


def _figures(own: Influence, ours: Influence | None, users: NDArray | None) -> Any:
    if ours is None or ours is own:
        return f"{own.value:.4f}"
    lead = (ours - own).estimate(users)
    return f"{own.value:.4f}; our lead is {lead.value:+.4f} ± {TWO_SIDED_95 * lead.error:.4f}"


def cost(cache: Path) -> dict[str, Any]:
    """Three objectives over one: seconds to train and prune, and microseconds to score a row."""
    three = sample("kuairand", cache, KUAIRAND[:2])
    setups = {
        "one": alone(three, three.dataset.objectives.main, cache),
        "three": (three.dataset, three.config),
    }
    seconds: dict[str, list[float]] = {name: [] for name in setups}
    scoring: dict[str, list[float]] = {
        f"{name}, {what}": [] for name in setups for what in ("raw values in", "kernel")
    }
    pruned(
        setups["three"][0], override(three.config, {"training": {"epochs": 1}, "pruning": {"epochs": 0.1}})
    )  # compiles the kernels
    for seed in SEEDS:
        scorers: dict[str, Callable[..., object]] = {}
        frames = list(three.test.head(16_384).rechunk().iter_slices(512))
        for name, (dataset, config) in setups.items():
            start = time.perf_counter()
            model, _ = pruned(dataset, override(config, {"seed": seed}))
            seconds[name].append(time.perf_counter() - start)
            engine = cast(FieldEngine, model.engine)
            scorers[f"{name}, raw values in"] = lambda frame, *_, model=model: model.score_objectives(frame)
            scorers[f"{name}, kernel"] = lambda _, ids, values, engine=engine: engine.network.logits(
                ids, values
            )
        for name, spent in per_row(
            scorers, [(frame, *engine.encoder.encode(frame)) for frame in frames]
        ).items():
            scoring[name].append(spent)
    times = {name: statistics.median(each) for name, each in (seconds | scoring).items()}
    ratios = {"training": times["three"] / times["one"]}
    ratios |= {
        f"scoring, {what}": times[f"three, {what}"] / times[f"one, {what}"]
        for what in ("raw values in", "kernel")
    }
    return {"three_over_one": ratios, "medians": times}


def main() -> None:
    parser, everyone = options(__doc__), [OURS, SEPARATE, OUR_MMOE, PEER]
    parser.add_argument("--cache", type=Path, help="a folder for the joined samples and each run's scores")
    parser.add_argument(
        "--only", choices=("kuairand", "census", "cost"), action="append", help="run this part alone"
    )
    parser.add_argument("--contender", choices=everyone, action="append", help="train this one alone")
    arguments, details = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        cache = arguments.cache or Path(scratch)
        for part in arguments.only or ("kuairand", "census", "cost"):
            if part == "cost":
                details[part] = cost(cache)
            else:
                data = census(cache) if part == "census" else sample(part, cache, KUAIRAND)
                details[part] = quality(data, arguments.contender or everyone)
    report({}, details, as_json=arguments.json)


if __name__ == "__main__":
    main()

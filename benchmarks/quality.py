"""The default pruned model against tuned peers, on rows of four real sets that none of them has seen.

All get the same training and validation rows with the same Feast features. The peers take hours on one core;
`--cache` keeps their results for the next run, and `--no-peers` leaves them out.
"""

import hashlib
import json
import statistics
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import options, progress, report
from benchmarks.inputs.samples import Sample, sample
from benchmarks.peers.quality import PEERS, Splits
from clickgate.config.loading import override
from clickgate.config.schema import LABEL
from clickgate.objectives import CLICKS
from clickgate.objectives.intervals import TWO_SIDED_95, Influence, auc_influence
from clickgate.storage.manifest import sparsity_label
from clickgate.training.search.building import train_dense, train_pruned

SAMPLES = ("criteo", "kuairand", "frappe", "movielens")
SEEDS = (0, 1, 2)


def ours(data: Sample) -> tuple[NDArray, NDArray, list[str]]:
    """The scores of the pruned model and of its dense parent, a row for each seed, and the stages kept."""
    dense, pruned, kept = [], [], []
    for seed in SEEDS:
        config = override(data.config, {"seed": seed})
        with tempfile.TemporaryDirectory() as folder:
            dense.append(train_dense(data.dataset, config, Path(folder)).score(data.test))
            model, sparsity = train_pruned(data.dataset, config, Path(folder))
        pruned.append(model.score(data.test))
        kept.append(sparsity_label(sparsity))
    return np.stack(pruned), np.stack(dense), kept


def peer(name: str, data: Sample) -> tuple[NDArray, dict[str, float]]:
    """Its scores, a row for each seed, and the settings that it chose."""
    digest = hashlib.sha256(f"{name} {PEERS[name].grid}".encode()).hexdigest()[:12]
    if not (kept := data.dataset.folder / f"peer-{digest}.npz").exists():
        progress(f"Tuning {name} on {data.config.name}")
        frames = data.dataset.scan("train").collect(), data.dataset.scan("validation").collect(), data.test
        splits = Splits(data.dataset.schema, frames)
        settings, first = PEERS[name].tune(splits)
        runs = [first, *(PEERS[name].fit_and_score(splits, seed, **settings) for seed in SEEDS[1:])]
        np.savez(kept, scores=np.stack([test for _, test in runs]), settings=json.dumps(settings))
    with np.load(kept) as found:
        return found["scores"], json.loads(found["settings"].item())


def summary(data: Sample, scores: NDArray) -> dict[str, Any]:
    runs = [CLICKS.measure(data.test[LABEL], of_seed) for of_seed in scores]
    names = ("auc", "log_loss", "calibration")
    means = {name: statistics.mean(getattr(run, name) for run in runs) for name in names}
    return means | {"auc_by_seed": [round(run.auc or 0, 4) for run in runs]}


def lead(data: Sample, own: NDArray, other: NDArray) -> dict[str, float]:
    """In mean AUC over the seeds, with half its paired 95% interval. A user's rows count as one draw."""
    labels, user = data.test[LABEL].to_numpy().astype(float), data.config.columns.user

    def mean_auc(scores: NDArray) -> Influence:
        each = [auc_influence(labels, of_seed.astype(float), np.ones_like(labels)) for of_seed in scores]
        return Influence(statistics.mean(one.value for one in each), np.mean([one.terms for one in each], 0))

    groups = data.test[user].rank("dense").fill_null(0).to_numpy().astype(np.int64) if user else None
    found = (mean_auc(own) - mean_auc(other)).estimate(groups)
    return {"our_lead": found.value, "give_or_take": TWO_SIDED_95 * found.error}


def compare(data: Sample, peers: Iterable[str]) -> dict[str, dict[str, Any]]:
    theirs, (pruned, dense, kept) = {name: peer(name, data) for name in peers}, ours(data)
    found = {"clickgate": summary(data, pruned) | {"kept": kept}}
    found["clickgate, dense parent"] = summary(data, dense) | lead(data, pruned, dense)
    for name, (scores, settings) in theirs.items():
        found[name] = summary(data, scores) | lead(data, pruned, scores) | {"settings": settings}
    return found


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--cache", type=Path, help="a folder for the joined samples and the peers' results")
    parser.add_argument("--only", choices=SAMPLES, action="append", help="run this set alone")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    ratios: dict[str, float] = {}
    details: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only or SAMPLES:
            data = sample(name, arguments.cache or Path(scratch))
            details[name] = found = compare(data, () if arguments.no_peers else PEERS)
            if not arguments.no_peers:
                ratios[name] = found["clickgate"]["auc"] / max(found[other]["auc"] for other in PEERS)
    report(ratios, details, as_json=arguments.json)


if __name__ == "__main__":
    main()

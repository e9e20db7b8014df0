"""The default pruned model against tuned peers, on rows of four real sets that none of them has seen.

All get the same training and validation rows with the same Feast features. The peers take hours on one core;
`--cache` keeps their results for the next run, and `--no-peers` leaves them out.
"""

import hashlib
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.harness import options, progress, report
from benchmarks.inputs.samples import Sample, sample
from benchmarks.peers.quality import PEERS, Splits
from clickgate.config.loading import override
from clickgate.measures.metrics import Measures
from clickgate.registry.manifest import sparsity_label
from clickgate.tasks import CLICKS
from clickgate.workbench.building import assess, train_dense, train_pruned

SAMPLES = ("criteo", "kuairand", "frappe", "movielens")
SEEDS = (0, 1, 2)


def ours(data: Sample) -> dict[str, dict[str, Any]]:
    dense, pruned, kept = [], [], []
    for seed in SEEDS:
        config = override(data.config, {"seed": seed})
        with tempfile.TemporaryDirectory() as folder:
            dense.append(assess(train_dense(data.dataset, config, Path(folder)), [data.test]).measures)
            model, sparsity = train_pruned(data.dataset, config, Path(folder))
        pruned.append(assess(model, [data.test]).measures)
        kept.append(sparsity_label(sparsity))
    return {"clickgate": _summary(pruned) | {"kept": kept}, "clickgate, dense parent": _summary(dense)}


def peer(name: str, data: Sample) -> dict[str, Any]:
    kept = (
        data.dataset.folder / f"peer-{hashlib.sha256(f'{name} {PEERS[name].grid}'.encode()).hexdigest()[:12]}"
    )
    if not kept.exists():
        progress(f"Tuning {name} on {data.config.name}")
        frames = data.dataset.scan("train").collect(), data.dataset.scan("validation").collect(), data.test
        splits = Splits(data.dataset.schema, frames)
        settings, first = PEERS[name].tune(splits)
        runs = [first, *(PEERS[name].fit_and_score(splits, seed, **settings) for seed in SEEDS[1:])]
        summary = _summary([CLICKS.measure(splits.labels[2], test) for _, test in runs])
        kept.write_text(json.dumps(summary | {"settings": settings}))
    return dict(json.loads(kept.read_text()))


def _summary(runs: list[Measures]) -> dict[str, Any]:
    names = ("auc", "log_loss", "calibration")
    means = {name: statistics.mean(getattr(run, name) for run in runs) for name in names}
    return means | {"auc_by_seed": [round(run.auc or 0, 4) for run in runs]}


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
            if arguments.no_peers:
                details[name] = ours(data)
                continue
            theirs, own = {name: peer(name, data) for name in PEERS}, ours(data)
            best, auc = max(result["auc"] for result in theirs.values()), own["clickgate"]["auc"]
            ratios[name], details[name] = auc / best, {"auc_ahead": auc - best, **own, **theirs}
    report(ratios, details, as_json=arguments.json)


if __name__ == "__main__":
    main()

"""The sparse kernel against the dense model on its fastest runtime, at Criteo's shape with 1.3M features.

Times are microseconds a row, on one thread unless they say otherwise. Ids are long-tailed, and no batch
repeats within a turn. The trained models take a few minutes; `--random-only` leaves them out.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import check, options, per_row, progress, report, with_speed_up
from benchmarks.inputs import shaped_logs
from benchmarks.inputs.random_models import World
from benchmarks.inputs.trained_models import SMALL_LAYERS, plot, sizes, trained_models
from benchmarks.peers.scoring import EXACT, Scorer, dense_runtimes
from clickgate.config.pruning import Pruning
from clickgate.features.encoding.encoder import Encoded
from clickgate.scoring.engines import FieldEngine
from clickgate.scoring.model import load

BATCH, BATCHES, SINGLE_ROWS = 512, 32, 1_000
LATENCY_PROFILE = (0.99, 0.95, 0.4)
AVAZU_LATENCY_PROFILE = (0.98, 0.9, 0.0)
SPARSITIES = (0.0, 0.5, 0.8, 0.9, 0.95, 0.98, 0.99)
AUC_MARGIN = 0.002

_FIRST_SCORE = """
import pathlib, sys, polars, psutil
from clickgate.scoring.model import load
model = load(pathlib.Path(sys.argv[1]))
model.score(polars.DataFrame({"C1": ["a"]}))
print(psutil.Process().memory_info().rss, flush=True)
"""


def kernel(path: Path) -> Scorer:
    engine = load(path).engine
    assert isinstance(engine, FieldEngine)
    return engine.network.logits


def race(scorers: Mapping[str, Scorer], encoded: Encoded) -> dict[str, dict[str, float]]:
    ids, values = encoded
    return {
        f"batch_{size}": per_row(
            scorers, [(ids[i : i + size], values[i : i + size]) for i in range(0, rows, size)]
        )
        for size, rows in ((BATCH, len(ids)), (1, SINGLE_ROWS))
    }


def against_dense(world: World, profile: tuple[float, float, float], path: Path) -> dict[str, Any]:
    """The dense runtimes hold the same weights, zeros included, so all must give the same logits."""
    weights, encoded = world.masked(*profile), world.encoder.encode(world.rows)
    ours, peers = kernel(world.compile(weights, path)), dense_runtimes(weights)
    for rows in (BATCH, 1):
        some = encoded.ids[:rows], encoded.values[:rows]
        for name, peer in peers.items():
            error = np.abs(ours(*some) - peer(*some)).max()
            check(error < (1e-4 if name in EXACT else 0.1), f"{name}'s logits differ by {error}")
    return {batch: with_speed_up(own) for batch, own in race({"clickgate": ours, **peers}, encoded).items()}


def against_small_dense(world: World, path: Path) -> dict[str, float]:
    """What a user would pick in place of pruning. On our kernel its pairs are pruned as ours are."""
    small = World.around(world.encoder, replace(world.shape, hidden=SMALL_LAYERS), 1)
    on_our_kernel = kernel(small.compile(small.masked(0, *LATENCY_PROFILE[1:]), path.with_name("small")))
    scorers = {"clickgate": kernel(path), "on_our_kernel": on_our_kernel, **dense_runtimes(small.dense)}
    times = race(scorers, world.encoder.encode(world.rows))[f"batch_{BATCH}"]
    return {"on_our_kernel": times.pop("on_our_kernel")} | with_speed_up(times)


def by_sparsity(world: World, folder: Path) -> dict[str, dict[str, float]]:
    """With the MLP and the pairs pruned alike."""
    ours = {
        f"{share:.0%}": kernel(world.compile(world.masked(share, share, 0), folder / "level"))
        for share in SPARSITIES
    }
    return race(ours, world.encoder.encode(world.rows))


def by_threads(world: World, path: Path) -> dict[str, float]:
    """A large frame of strings and numbers in, scores out."""
    model = load(path)
    threads = {f"threads_{count}": partial(model.score, threads=count) for count in (1, 2)}
    return per_row(threads, [(shaped_logs.rows(world.shape, 2**18),)], time.perf_counter)


def first_score(path: Path, **environment: str) -> dict[str, float]:
    """From starting Python to a score."""
    start, command = time.perf_counter(), [sys.executable, "-c", _FIRST_SCORE, str(path)]
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE) as process:
        assert process.stdout
        resident = int(process.stdout.readline())
        return {"seconds": time.perf_counter() - start, "process_megabytes": resident / 1e6}


def random_masks(folder: Path) -> dict[str, Any]:
    progress("Criteo's shape, with random masks")
    world, latency = World.of(shaped_logs.CRITEO, BATCH * BATCHES), folder / "latency"
    times = against_dense(world, LATENCY_PROFILE, latency)
    profile = Pruning(profile="memory")
    shares = profile.targets
    small = world.masked(shares["D"], shares["R"], shares["F"], shares["L"])
    memory = world.compile(small, folder / "memory", profile.embedding_precision)
    found = {
        "features": world.encoder.feature_count,
        **times,
        "small_dense": against_small_dense(world, latency),
        "by_sparsity": by_sparsity(world, folder),
        "raw_262144": by_threads(world, latency),
        "memory_profile": sizes(memory, world.compile(world.dense, folder / "dense")),
        "first_score": {
            "latency_profile": first_score(latency),
            "memory_profile": first_score(memory),
            "before_kernels_are_cached": first_score(latency, NUMBA_CACHE_DIR=str(folder / "empty")),
        },
    }
    profiles = {"memory": kernel(memory), "latency": kernel(latency)}
    found["memory_profile"] |= race(profiles, world.encoder.encode(world.rows))
    progress("Avazu's shape, with random masks")
    avazu = World.of(shaped_logs.AVAZU, BATCH * BATCHES)
    return found | {"avazu_shape": against_dense(avazu, AVAZU_LATENCY_PROFILE, folder / "avazu")}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--random-only", action="store_true", help="train nothing")
    parser.add_argument("--simulated", type=int, metavar="ROWS", help="train on these, not the Criteo sample")
    parser.add_argument("--cache", type=Path, help="a folder for the joined sample")
    parser.add_argument("--plot", type=Path, help="draw the trained models' AUC against speed to this file")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        details = {"random_masks": random_masks(Path(scratch))}
        keys = ("batch_512", "batch_1", "small_dense")
        ratios = {key: details["random_masks"][key]["speed_up"] for key in keys}
        if not arguments.random_only:
            trained, details["raw"] = trained_models(Path(scratch), arguments.cache, arguments.simulated)
            ratios |= {key: times["speed_up"] for key, times in details["raw"].items()}
            details["trained"], memory = trained, trained["memory"]
            # Only a trained model has an AUC to hold, and only the random one is sure of a million features.
            if memory["auc"] >= trained["dense"]["auc"] - AUC_MARGIN:
                ratios["size"] = min(memory["smaller"], details["random_masks"]["memory_profile"]["smaller"])
            else:
                progress(f"The memory profile lost more than {AUC_MARGIN} of AUC, so there is no `size`.")
            if arguments.plot:
                plot(trained, arguments.plot)
    report(ratios, details, as_json=arguments.json)


if __name__ == "__main__":
    main()

"""Training rows a second, at batch 2048 on two threads, on simulated logs in Criteo's shape.

`deepfwfm` is our dense training against FuxiCTR's DeepFM of the same size; `pruning` is our whole pruning
run, the parent's scoring pass included, against our dense training. Both sides read encoded rows.
"""

import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks import quality_fuxictr as fuxictr
from benchmarks import shaped_logs
from benchmarks.harness import check, options, progress, report
from clickgate.config import Config
from clickgate.config.encoding import Encoding
from clickgate.config.pruning import Pruning
from clickgate.config.schema import LABEL
from clickgate.config.training import Training
from clickgate.features.encoder import Encoder
from clickgate.gate.measures import auc
from clickgate.models.checkpoint import NO_CHECKPOINT
from clickgate.models.epochs import Epochs
from clickgate.models.fit import new_trainer
from clickgate.models.rows import Rows, spool
from clickgate.models.trainer import fastest_type, outputs_of
from clickgate.models.weights import Trained
from clickgate.pruning.pruner import Pruner
from clickgate.pruning.stages import student

BATCH = 2048
TEST_ROWS = 30_000
AUC_SLACK = 0.005


def take_turns(runs: dict[str, Iterator[object]], steps: int) -> dict[str, float]:
    """Each run's seconds for `steps` steps, taken ten at a time so that a slow spell costs all alike."""
    seconds = dict.fromkeys(runs, 0.0)
    for first in range(0, steps, 10):
        for name, run in runs.items():
            start = time.perf_counter()
            for _ in itertools.islice(run, min(10, steps - first)):
                pass
            seconds[name] += time.perf_counter() - start
    return seconds


def pruning_run(parent: Trained, rows: Rows, config: Config, result: list[Trained]) -> Iterator[None]:
    trainer = student(parent, rows, config, len(rows))
    result.append(Trained(trainer.network, parent.schema, parent.encoder))
    pruner = Pruner(trainer, config.pruning)
    for leg in pruner.legs:
        yield from pruner.walk(leg)


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--steps", type=int, default=180, help="batches in the one epoch; a multiple of 3")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    shape, steps = shaped_logs.CRITEO, arguments.steps
    training = Training(batch_size=BATCH, epochs=1, device="cpu")
    config = Config(columns=shape.schema.columns, training=training, pruning=Pruning(epochs=1))
    encoder = Encoder.fit(shaped_logs.every_value(shape).lazy(), shape.schema.fields, Encoding(min_count=1))
    frames = shaped_logs.rows(shape, steps * BATCH), shaped_logs.rows(shape, TEST_ROWS, seed=1)
    layout = encoder.offsets, encoder.slot_fields
    loader, test_loader = (
        fuxictr.Loader(
            *layout, encoder.encode(frame), frame[LABEL].to_numpy(), BATCH, shuffle=frame is frames[0]
        )
        for frame in frames
    )
    with tempfile.TemporaryDirectory() as scratch, spool(encoder, Path(scratch)) as encode:
        train, test, few = encode(frames[:1]), encode(frames[1:]), encode([frames[0].head(3 * BATCH)])

        def dense_run(rows: Rows) -> Epochs:
            return Epochs(new_trainer(config, encoder, rows, len(rows)), test, NO_CHECKPOINT)

        progress("Warming up")
        list(pruning_run(Trained(dense_run(few).best, shape.schema, encoder), few, config, []))
        features = fuxictr.feature_map(*layout)
        peer = fuxictr.Model("DeepFM", features, Path(scratch), l2=0, dropout=0, hidden=list(shape.hidden))
        peer._max_gradient_norm = 10.0  # as its `fit` sets it
        dense, pruned = dense_run(train), list[Trained]()
        progress("Training, against FuxiCTR")
        first = take_turns({"dense": dense.walk(), "FuxiCTR": map(peer.train_step, loader)}, steps)
        dense.run()
        progress("Pruning, against training")
        pruning = pruning_run(Trained(dense.best, shape.schema, encoder), train, config, pruned)
        second = take_turns({"dense": dense_run(train).walk(), "pruning": pruning}, steps)
        aucs = {
            "dense": auc(test.targets, outputs_of(dense.best, test)),
            "pruned": auc(test.targets, outputs_of(pruned[0].network, test)),
            "FuxiCTR": auc(test.targets, peer.predict(test_loader)),
        }
    check(aucs["dense"] >= aucs["FuxiCTR"] - AUC_SLACK, f"we learned less than the peer: {aucs}")
    check(aucs["pruned"] >= aucs["dense"] - AUC_SLACK, f"pruning lost too much: {aucs}")
    ratios = {"deepfwfm": first["FuxiCTR"] / first["dense"], "pruning": second["dense"] / second["pruning"]}
    details = {
        "rows_a_second": {name: len(train) / seconds for name, seconds in (second | first).items()},
        "auc": aucs,
        "features": encoder.feature_count,
        "matrix_products": str(fastest_type(torch.device("cpu"))),
    }
    report(ratios, details, as_json=arguments.json)


if __name__ == "__main__":
    main()

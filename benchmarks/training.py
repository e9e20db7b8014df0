"""Training rows a second, at batch 2048 on two threads, on simulated logs in Criteo's shape.

`deepfwfm` is our dense training against FuxiCTR's DeepFM of the same size, over one epoch, with our fit of
the linear term charged to that epoch; both read encoded rows, and both run their MLP in the same precision.
`pruning` is our whole default pruning run
against as many steps of dense training. It includes one pass in which the parent scores the rows;
`pruning_in_one_pass` charges that pass to every row, as large logs do.
"""

import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.harness import check, options, progress, report
from benchmarks.inputs import shaped_logs
from benchmarks.peers import fuxictr_models as fuxictr
from clickgate.config import Config
from clickgate.config.encoding import Encoding
from clickgate.config.pruning import Pruning
from clickgate.config.schema import LABEL
from clickgate.config.training import Training
from clickgate.features.encoding.encoder import Encoder
from clickgate.models.weights import Trained
from clickgate.objectives import objectives_of
from clickgate.objectives.metrics import auc
from clickgate.training.networks.checkpoint import NO_CHECKPOINT
from clickgate.training.networks.epochs import Epochs
from clickgate.training.networks.fit import new_trainer
from clickgate.training.networks.linear.linear_term import fit_linear_term
from clickgate.training.networks.pruning.pruner import Pruner
from clickgate.training.networks.pruning.stages import pruning_trainer
from clickgate.training.networks.rows import EncodedRows, encoding_to_disk
from clickgate.training.networks.trainer import Trainer, fastest_type, outputs_of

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


def pruning_steps(trainer: Trainer, config: Config) -> Iterator[None]:
    pruner = Pruner(trainer, config.pruning)
    for plan in pruner.plans:
        yield from pruner.take_steps(plan)


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--steps", type=int, default=120, help="batches in an epoch")
    parser.add_argument("--pruning-epochs", type=float, help="instead of the default schedule")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    shape, steps = shaped_logs.CRITEO, arguments.steps
    training = Training(batch_size=BATCH, epochs=1, device="cpu")
    config = Config(
        columns=shape.schema.columns, training=training, pruning=Pruning(epochs=arguments.pruning_epochs)
    )
    encoder = Encoder.fit(shaped_logs.every_value(shape).lazy(), shape.schema.fields, Encoding(min_count=1))
    frames = shaped_logs.rows(shape, steps * BATCH), shaped_logs.rows(shape, TEST_ROWS, seed=1)
    layout = encoder.offsets, encoder.slot_fields
    loader, test_loader = (
        fuxictr.Loader(
            *layout, encoder.encode(frame), frame[LABEL].to_numpy(), BATCH, shuffle=frame is frames[0]
        )
        for frame in frames
    )
    with (
        tempfile.TemporaryDirectory() as scratch,
        encoding_to_disk(encoder, objectives_of(shape.schema), Path(scratch)) as encode,
    ):
        train, test, few = encode(frames[:1]), encode(frames[1:]), encode([frames[0].head(3 * BATCH)])
        linear_fits: list[float] = []

        def dense_run(rows: EncodedRows) -> Epochs:
            trainer, start = new_trainer(config, encoder, rows, len(rows)), time.perf_counter()
            fit_linear_term(trainer, encoder, Path(scratch))
            linear_fits.append(time.perf_counter() - start)
            return Epochs(trainer, test, NO_CHECKPOINT)

        progress("Warming up")
        brief = config.model_copy(update={"pruning": Pruning(epochs=1)})
        list(
            pruning_steps(
                pruning_trainer(Trained(dense_run(few).best, shape.schema, encoder), few, brief, len(few)),
                brief,
            )
        )
        features = fuxictr.feature_map(*layout)
        peer = fuxictr.Model("DeepFM", features, Path(scratch), l2=0, dropout=0, hidden=list(shape.hidden))
        peer.product_type = fastest_type(torch.device("cpu"))
        peer._max_gradient_norm = 10.0  # as its `fit` sets it
        dense = dense_run(train)
        progress("Training, against FuxiCTR")
        first = take_turns({"dense": dense.take_steps(), "FuxiCTR": map(peer.train_step, loader)}, steps)
        first["dense"] += linear_fits[-1]
        dense.run()
        progress("Pruning, against training")
        start = time.perf_counter()
        pruned = pruning_trainer(Trained(dense.best, shape.schema, encoder), train, config, len(train))
        parent_pass, length = time.perf_counter() - start, Pruner(pruned, config.pruning).plans[-1].end
        second = take_turns(
            {"dense": dense_run(train).take_steps(), "pruning": pruning_steps(pruned, config)}, length
        )
        aucs = {
            "dense": auc(test.targets, outputs_of(dense.best, test)),
            "pruned": auc(test.targets, outputs_of(pruned.network, test)),
            "FuxiCTR": auc(test.targets, peer.predict(test_loader)),
        }
    check(aucs["dense"] >= aucs["FuxiCTR"] - AUC_SLACK, f"we learned less than the peer: {aucs}")
    check(aucs["pruned"] >= aucs["dense"] - AUC_SLACK, f"pruning lost too much: {aucs}")
    pruning = second["pruning"] + parent_pass
    ratios = {"deepfwfm": first["FuxiCTR"] / first["dense"], "pruning": second["dense"] / pruning}
    details = {
        "rows_a_second": {name: len(train) / took for name, took in first.items()}
        | {"pruning": length * BATCH / pruning},
        "pruning_in_one_pass": second["dense"] / (second["pruning"] + parent_pass * length / steps),
        "auc": aucs,
        "features": encoder.feature_count,
        "matrix_products": str(fastest_type(torch.device("cpu"))),
    }
    report(ratios, details, as_json=arguments.json)


if __name__ == "__main__":
    main()

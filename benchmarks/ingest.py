"""From raw text to encoded ids, against FuxiCTR's preprocessing: read a CSV file, fit a vocabulary, encode.

Both run in this process on one thread, since FuxiCTR's encoding uses no more. FuxiCTR is spared what it does
beyond that work: starting Ray, writing Parquet, and dumping its vocabulary as JSON.
"""

import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.harness import check, interleaved, options, progress, report
from benchmarks.inputs import shaped_logs
from clickgate.config import Config
from clickgate.config.encoding import Encoding
from clickgate.config.schema import LABEL
from clickgate.features.encoding.encoder import Encoder
from clickgate.ingestion.reading import read_for_scoring
from clickgate.runtime.threads import in_parallel, thread_limits
from clickgate.scoring import file

SHAPE = shaped_logs.CRITEO
COLUMNS = SHAPE.schema.columns
MIN_COUNT = 2
_FUXICTR_BATCH_ROWS = 100_000


def ours(log: Path) -> np.ndarray:
    config = Config(columns=COLUMNS, encoding=Encoding(min_count=MIN_COUNT))
    frames = list(read_for_scoring(log, config, config.log_schema))
    encoder = Encoder.fit(pl.concat(frames).lazy(), config.log_schema.fields, config.encoding)
    log.with_name("encoder").write_bytes(file.pack(encoder.to_tensors()))
    return np.concatenate(list(in_parallel(lambda frame: encoder.encode(frame).ids, frames)))


def fuxictr(log: Path) -> np.ndarray:
    from fuxictr.preprocess import FeatureProcessor

    class Processor(FeatureProcessor):
        def to_bucket(self, name: str) -> pl.Expr:
            """Its Criteo recipe, as a native expression."""
            number = pl.col(name)
            return pl.when(number > 2).then((number.log() ** 2).floor()).otherwise(number).cast(pl.Int64)

        def save_vocab(self, path: str) -> None:
            pass

        def __reduce__(self) -> tuple[Any, ...]:
            return dict, (self.processor_dict,)  # A local class cannot be pickled; its vocabularies can.

    category = {"active": True, "type": "categorical"}
    features = [
        {"name": list(COLUMNS.numeric), "dtype": "float", "preprocess": "to_bucket", **category},
        {"name": list(COLUMNS.categorical), "dtype": "str", **category},
    ]
    processor = Processor(features, {"name": "label", "dtype": "float"}, "fuxictr", str(log.parent))
    # Its own `read_data` makes this call with an argument that Polars has since renamed.
    rows = processor.preprocess(pl.scan_csv(log, schema_overrides=processor.dtype_dict)).collect()
    processor.fit(rows.lazy(), min_categr_count=MIN_COUNT)
    batches = []
    for frame in rows.iter_slices(_FUXICTR_BATCH_ROWS):
        encoded = processor.transform(frame.to_dict(as_series=False))
        batches.append(np.array([encoded[name] for name, _ in SHAPE.schema.fields], np.int32).T)
    return np.concatenate(batches)


def same_categories(left: np.ndarray, right: np.ndarray) -> bool:
    """Whether each categorical field's ids differ by a renaming only."""
    for slot in range(SHAPE.numbers, left.shape[1]):
        both = pl.DataFrame({"left": left[:, slot], "right": right[:, slot]})
        if not both.n_unique() == both["left"].n_unique() == both["right"].n_unique():
            return False
    return True


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    if pl.thread_pool_size() > 1:  # Polars fixes its threads as it loads
        again = [sys.executable, "-m", __spec__.name, *sys.argv[1:]]
        raise SystemExit(subprocess.run(again, env=os.environ | thread_limits(1)).returncode)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    logging.disable(logging.INFO)
    rows = shaped_logs.rows(SHAPE, arguments.rows).rename({LABEL: "label"})
    rows = rows.select(pl.col("label", *COLUMNS.numeric).cast(pl.Int64), *COLUMNS.categorical)
    distinct = sum(rows[name].n_unique() for name in COLUMNS.categorical)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        rows.head(20_000).write_csv(log)
        ours(log), fuxictr(log)  # Imports and compiling are not timed.
        rows.write_csv(log)
        progress(f"Encoding {arguments.rows:,} rows")
        ids: dict[str, np.ndarray] = {}
        contenders = {
            "clickgate": lambda: ids.update(clickgate=ours(log)),
            "fuxictr": lambda: ids.update(fuxictr=fuxictr(log)),
        }
        seconds = interleaved(contenders, rounds=3, warm_up=False)
    check(same_categories(ids["clickgate"], ids["fuxictr"]), "the two encoded the categories differently")
    details = {
        "rows_a_second": {name: arguments.rows / spent for name, spent in seconds.items()},
        "distinct_values": distinct,
    }
    report({"encode": seconds["fuxictr"] / seconds["clickgate"]}, details, as_json=arguments.json)


if __name__ == "__main__":
    main()

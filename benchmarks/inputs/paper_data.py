"""A whole Criteo or Avazu file, with the DeepLight paper's settings and its random split."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.inputs.samples import Sample
from clickgate.config.loading import override, parse_config, preset_text
from clickgate.config.schema import TIME
from clickgate.ingestion.reading import read_for_scoring
from clickgate.ingestion.values.cells import TIME_TYPE
from clickgate.training.data.dataset import Dataset

_LOTS = 100
_LOT = "_lot"
_TEST_LOTS = {"criteo": 10, "avazu": 20}
_TRAINING = {"method": "paper", "batch_size": 2048, "dropout": 0.5, "linear": False, "epochs": 10}
_OWN: dict[str, dict[str, Any]] = {
    "criteo": {"min_count": 8, "regularisation": 1},
    "avazu": {"min_count": 5, "regularisation": 2},
}


def whole_file(name: str, file: Path, folder: Path) -> Sample:
    """One lot in a hundred is taken from training to pick the best epoch, so that no test row does."""
    own = _OWN[name]
    changes = {
        "entities": {},
        "encoding": {"min_count": own["min_count"], "numbers": "log_squared"},
        "training": _TRAINING | {"regularisation": own["regularisation"]},
        "pruning": {"epochs": 8, "distillation": 0},
    }
    config = override(parse_config(preset_text(name)), changes)
    random, first_test = np.random.default_rng(config.seed), _LOTS - _TEST_LOTS[name]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for index, frame in enumerate(read_for_scoring(file, config, config.log_schema)):
            drawn = frame.with_columns(pl.Series(_LOT, random.integers(_LOTS, size=frame.height)))
            drawn.sort(_LOT).write_parquet(Path(scratch) / f"{index:06}.parquet", row_group_size=8_192)

        def lots(numbers: Iterable[int]) -> Iterator[pl.DataFrame]:
            for lot in numbers:
                rows = pl.scan_parquet(scratch).filter(pl.col(_LOT) == lot).drop(_LOT).collect()
                yield rows.sample(fraction=1, shuffle=True, seed=lot).with_columns(
                    pl.lit(lot).cast(TIME_TYPE).alias(TIME)
                )

        dataset = Dataset.write(folder / "data", config.log_schema, lots(range(1, first_test)), lots([0]))
        return Sample(config, dataset, pl.concat(lots(range(first_test, _LOTS))))

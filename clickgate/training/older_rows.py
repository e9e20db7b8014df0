"""How much the rows before an onset count: a few shares are tried, and validation chooses."""

import logging
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from clickgate.config import Config
from clickgate.config.schema import TIME
from clickgate.objectives.metrics import Floats
from clickgate.storage.manifest import DENSE_WEIGHTS_FILE, Onset
from clickgate.training.builders import builder_for
from clickgate.training.data.dataset import Dataset
from clickgate.training.validation import Validation

logger = logging.getLogger(__name__)

_SHARES = (1.0, 0.25, 0.0)


class _Trial(NamedTuple):
    share: float
    onsets: tuple[Onset, ...]
    folder: Path
    facts: dict[str, float]
    scores: Floats


def choose_older_share(
    dataset: Dataset,
    config: Config,
    onsets: Sequence[Onset],
    time: datetime,
    folder: Path,
    train: Callable[[Dataset, Path, Path | None], dict[str, float]],
) -> tuple[tuple[Onset, ...], Path, dict[str, float]]:
    """Choose the share to keep of the rows before the onset at `time`, by calling `train` on each.

    Returns `onsets` with that share set, and the folder and the facts of the winning training.

    All rows are kept unless a smaller share is clearly better, so a false alarm changes nothing. If one is,
    the change is real, and older rows are kept only as far as they clearly help. What did not change, such as
    who clicks much, may still be worth starting from, so that is tried last.
    """
    validation = Validation(dataset, config)

    def run(share: float, start: Path | None = None) -> _Trial:
        how = ", starting from the model of all of them" if start else ""
        logger.info(f"Trying {share:.0%} of the rows before {time:%F %R} UTC{how}")
        tried = tuple(Onset(time=time, older_share=share) if one.time == time else one for one in onsets)
        out = folder / f"share-{share}{'-warm' if start else ''}"
        facts = train(thinned(dataset, tried, config.seed, out / "data"), out, start)
        return _Trial(share, tried, out, facts, builder_for(config).validation_scores(dataset, out))

    def is_clearly_better(trial: _Trial, rival: _Trial) -> bool:
        gain = validation.gain(trial.scores, rival.scores)
        return gain.value > gain.error

    everything, some, none = map(run, _SHARES)
    best = everything
    if is_clearly_better(some, everything) or is_clearly_better(none, everything):
        best = some if is_clearly_better(some, none) or not is_clearly_better(none, everything) else none
        if (start := everything.folder / DENSE_WEIGHTS_FILE).exists():
            warm = run(0.0, start)
            if validation.gain(warm.scores, best.scores).value > 0:
                best = warm._replace(facts=warm.facts | {"started_from_older_rows": 1})
    logger.info(f"Keeping {best.share:.0%} of them")
    return best.onsets, best.folder, best.facts


def thinned(dataset: Dataset, onsets: Sequence[Onset], seed: int, folder: Path) -> Dataset:
    """`dataset` with a random share of the training rows before each onset. It may fill `folder`."""
    cuts = [onset for onset in onsets if onset.older_share < 1 and onset.time > dataset.summary.first_time]
    if not cuts:
        return dataset

    def kept() -> Iterator[pl.DataFrame]:
        random = np.random.default_rng(seed % 2**32)
        for frame in dataset.frames("train"):
            shares = [np.where((frame[TIME] < cut.time).to_numpy(), cut.older_share, 1) for cut in cuts]
            yield frame.filter(random.random(frame.height) < np.prod(shares, axis=0))

    return Dataset.write(
        folder, dataset.schema, kept(), dataset.frames("validation"), dataset.summary.event_spans
    )

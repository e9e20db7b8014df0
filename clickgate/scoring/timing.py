"""The scoring time that the gate holds a model to."""

import time

import polars as pl

from clickgate.scoring.model import CompiledModel

_BATCH_ROWS = 512
_ROUNDS = 15


def microseconds_per_row(model: CompiledModel, frame: pl.DataFrame) -> float:
    """Raw values in, scores out, in batches of 512 on one thread. NaN without rows.

    It is the best round's CPU time, so that a busy machine does not fail a model.
    """
    if frame.is_empty():
        return float("nan")
    batch = frame.sample(_BATCH_ROWS, with_replacement=frame.height < _BATCH_ROWS, seed=0).rechunk()
    rounds = []
    for _ in range(_ROUNDS):
        start = time.thread_time()
        model.score(batch)
        rounds.append(time.thread_time() - start)
    return min(rounds) / _BATCH_ROWS * 1e6

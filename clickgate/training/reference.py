"""The sample of its rows that a version carries, for monitoring to compare traffic with."""

import polars as pl

from clickgate.config.schema import ID, SCORE, TIME
from clickgate.scoring.model import CompiledModel
from clickgate.storage.manifest import IN_VALIDATION, Lineage
from clickgate.training.data.dataset import Dataset, Part

_ROWS = 20_000
_PARTS: tuple[Part, ...] = ("train", "validation")


def reference_sample(
    dataset: Dataset, lineage: Lineage, model: CompiledModel, inherited: pl.DataFrame | None
) -> pl.DataFrame:
    """An even sample of the rows since the newest onset. `inherited` is a continued champion's own.

    The gate step adds rows of the holdout, which alone show how the model does on rows that it has not seen.
    """
    recent = pl.col(TIME) >= max(onset.time for onset in lineage.onsets) if lineage.onsets else pl.lit(True)
    own = sum(dataset.scan(part).filter(recent).select(pl.len()).collect().item() for part in _PARTS)
    if inherited is not None and inherited[ID].has_nulls():  # It is anonymous, and would score as unknown.
        inherited = None
    total = own if inherited is None else lineage.fitted_rows or own
    frames = [
        frame.filter(recent).sample(fraction=min(_ROWS / total, 1), seed=lineage.seed)
        for part in _PARTS
        for frame in dataset.frames(part)
    ]
    if inherited is not None:
        older = inherited.filter(~pl.col(IN_VALIDATION)).select(frames[0].columns)
        room = max(_ROWS - sum(frame.height for frame in frames), 0)
        frames.append(older.sample(min(older.height, room), seed=lineage.seed))
    rows = pl.concat(frames).sort(TIME, ID)
    return rows.with_columns(pl.lit(False).alias(IN_VALIDATION), pl.Series(SCORE, model.score(rows)))

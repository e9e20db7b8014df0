"""Tells lines that were copied from another file from lines that are equal by chance.

Some logs repeat their lines by nature. Then two equal lines are as likely to lie in one file as in two, so
each file's own repeats show how many the files should share. A copy shares far more.
"""

import math

import numpy as np
import polars as pl
import scipy  # It loads `scipy.stats`, which takes a second, only on first use.

from clickgate.config.schema import TIME
from clickgate.ingestion.duplicates.lines import KEY

_NONE_EXPECTED = 0.05
"""If chance would give fewer equal pairs than this, every equal pair is a copy."""
_IMPROBABLE = 1e-5


def are_copies(new: pl.DataFrame, old: pl.DataFrame, *, by_time: bool, is_likely: bool = False) -> bool:
    """Whether the lines of equal `KEY` in the two frames are more than chance explains.

    With `by_time`, only lines of one time can be equal. If a copy `is_likely` for another reason, files
    without repeats of their own are taken to have none by nature, however small they are.
    """
    if not new[KEY].is_in(old[KEY].implode()).any():
        return False
    stratum = pl.col(TIME) if by_time else pl.lit(0).alias(TIME)
    times = _counted(new.with_columns(stratum), old.with_columns(stratum), TIME)
    equal_within = _pairs_within(_counted(new, old, KEY)) + (0 if is_likely else 1)
    comparable_across = float((times["new"] * times["old"]).sum())
    if equal_within / max(_pairs_within(times), 1) * comparable_across < _NONE_EXPECTED:
        return True
    return _are_too_even(*(in_common_times(new, old) if by_time else (new, old)))


def in_common_times(new: pl.DataFrame, old: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    return within(new, old), within(old, new)


def repeated_share(lines: pl.DataFrame) -> float:
    """The share of lines that equal another of them."""
    return int(lines[KEY].is_duplicated().sum()) / max(lines.height, 1)


def within(lines: pl.DataFrame, other: pl.DataFrame) -> pl.DataFrame:
    """Those of `lines` that lie between the first and the last time of `other`."""
    if other.is_empty():
        return lines.clear()
    return lines.filter(pl.col(TIME).is_between(*other.select(pl.min(TIME), last=pl.max(TIME)).row(0)))


def _counted(new: pl.DataFrame, old: pl.DataFrame, name: str) -> pl.DataFrame:
    """How often each value of the column is in `new` and in `old`."""
    ours, theirs = new.group_by(name).len("new"), old.group_by(name).len("old")
    return ours.join(theirs, on=name, how="full").select("new", "old").fill_null(0).cast(pl.Float64)


def _pairs_within(counts: pl.DataFrame) -> float:
    return sum(float((side * (side - 1)).sum()) / 2 for side in counts)


def _are_too_even(new: pl.DataFrame, old: pl.DataFrame) -> bool:
    """In a copy, each distinct line is in both files equally often. By chance that is rare.

    A line that occurs t times in all falls to the files binomially. Hoeffding's bound on the number of even
    splits, exp(-n KL(observed || expected)), holds although each line has a probability of its own.
    """
    ours, theirs = (side.to_numpy() for side in _counted(new, old, KEY))
    totals = (ours + theirs)[(ours + theirs) % 2 == 0]
    if not (even := int((ours == theirs).sum())):
        return False
    sizes, lines = np.unique(totals, return_counts=True)
    chances = scipy.stats.binom.pmf(sizes // 2, sizes, new.height / (new.height + old.height))
    observed, expected = even / len(totals), max(float(chances @ lines) / len(totals), 1e-300)
    divergence = observed * math.log(observed / expected)
    divergence += (1 - observed) * math.log((1 - observed) / (1 - expected)) if observed < 1 else 0
    return observed > expected and len(totals) * divergence > -math.log(_IMPROBABLE)

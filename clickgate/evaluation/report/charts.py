"""Geometry for the report's charts. The templates draw it as inline SVG, so a page needs no script."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_MAX_HEAT_FIELDS = 60


@dataclass(frozen=True)
class Axis:
    """Maps values to pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    logarithmic: bool = False

    @classmethod
    def around(cls, values: Sequence[float], start: float, end: float, logarithmic: bool = False) -> "Axis":
        scaled = [math.log10(max(value, 1e-6)) for value in values] if logarithmic else values
        low, high = min(scaled), max(scaled)
        room = max((high - low) * 0.1, 0.2 if logarithmic else 0) or abs(high) * 0.01 or 0.001
        return cls(low - room, high + room, start, end, logarithmic)

    def at(self, value: float) -> float:
        scaled = math.log10(max(value, 1e-6)) if self.logarithmic else value
        return round(self.start + (scaled - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        if self.logarithmic:
            steps = (1, 2, 5) if self.high - self.low < 2.5 else (1,)
            powers = range(math.floor(self.low), math.ceil(self.high) + 1)
            marks = [step * 10.0**power for power in powers for step in steps]
            return [mark for mark in marks if self.low <= math.log10(mark) <= self.high]
        rough = (self.high - self.low) / 6
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * size for size in (1, 2, 5, 10) if unit * size >= rough)
        return [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


@dataclass(frozen=True)
class HeatMap:
    names: list[str]
    cells: list[tuple[int, int, float, float]]
    """Row, column, strength and shade (0 to 1) of each surviving pair, on both sides of the diagonal."""
    surviving: int
    possible: int


def heat_map(names: Sequence[str], strengths: NDArray[np.floating]) -> HeatMap:
    """Only the upper triangle is read. Of very many fields, those in the strongest pairs are drawn."""
    upper = np.abs(np.triu(np.nan_to_num(strengths), 1))
    both = upper + upper.T
    kept = np.sort(np.argsort(-both.sum(axis=0), kind="stable")[:_MAX_HEAT_FIELDS])
    shown = both[np.ix_(kept, kept)]
    cells = [
        (int(i), int(j), float(shown[i, j]), round(0.2 + 0.8 * float(shown[i, j] / both.max()), 2))
        for i, j in np.argwhere(shown > 0)
    ]
    return HeatMap([names[i] for i in kept], cells, int((upper > 0).sum()), math.comb(len(names), 2))

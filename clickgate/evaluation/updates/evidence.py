"""Adds up how a line of updates has done against its fixed rivals, on rows that it had not learned yet.

Each slice gives a gain and its standard error. Weighted by rows, the errors add up to a martingale, and the
normal mixture bounds that at all times at once. So the bound may be read after every slice. See Howard,
Ramdas, McAuliffe and Sekhon (2021), "Time-uniform, nonparametric, nonasymptotic confidence sequences".
"""

import math
from collections.abc import Iterator, Mapping
from typing import Literal

from clickgate.config.values import Frozen
from clickgate.evaluation.comparisons import ONE_SIDED_999
from clickgate.objectives.intervals import Estimate

Rival = Literal["champion", "anchor", "constant", "served"]
"""`champion` is the version as it was promoted, and `served` is what the service has now."""
_FALSE_PASS: dict[Rival, float] = {"champion": 0.05, "anchor": 0.05, "constant": 0.001}
_ROW_VARIANCE = 0.003
"""About the variance of a gain, times its rows. Any value is valid. The bound is tightest near this."""
_LATEST = (1, 4, 16)
"""The runs of slices in which a loss is looked for, so that earlier gains cannot hide it."""
_NAMES: dict[Rival, str] = {
    "champion": "the champion as promoted",
    "anchor": "the anchor",
    "constant": "a constant score",
    "served": "what is served",
}


class Sums(Frozen):
    rows: int = 0
    gain: float = 0
    """The slices' gains, each times its rows."""
    variance: float = 0

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(**{name: value + getattr(other, name) for name, value in self})

    def lowest_gain(self, false_pass: float, margin: float) -> float:
        """The mean true gain is ever below this with a chance of at most `false_pass`."""
        prior = (_ROW_VARIANCE / margin) ** 2
        spread = self.variance + prior
        return (
            self.gain - math.sqrt(2 * spread * math.log(1 + math.sqrt(spread / prior) / (2 * false_pass)))
        ) / self.rows


class Evidence(Frozen):
    total: dict[Rival, Sums] = {}
    latest: dict[Rival, tuple[Sums, ...]] = {}

    def after(self, rows: int, gains: Mapping[Rival, Estimate]) -> "Evidence":
        new = {
            rival: Sums(rows=rows, gain=rows * gain.value, variance=(rows * gain.error) ** 2)
            for rival, gain in gains.items()
        }
        return Evidence(
            total={rival: self.total.get(rival, Sums()) + one for rival, one in new.items()},
            latest={rival: (*self.latest.get(rival, ()), one)[-_LATEST[-1] :] for rival, one in new.items()},
        )

    def doubts(self, margin: float) -> Iterator[str]:
        """A sentence for each thing that is not proven yet."""
        if not self.total:
            yield "No update has been judged yet."
        for rival, sums in self.total.items():
            allowed = 0 if rival == "constant" else margin
            if rival in _FALSE_PASS and (low := sums.lowest_gain(_FALSE_PASS[rival], margin)) <= -allowed:
                yield (
                    f"Against {_NAMES[rival]} the updates gain {sums.gain / sums.rows:+.4f} on "
                    f"{sums.rows:,} rows, and a loss of {-low:.4f} cannot be ruled out yet."
                )

    def losses(self, margin: float) -> Iterator[str]:
        """A sentence for each sure loss of more than the margin in the latest slices."""
        for rival, latest in self.latest.items():
            for sums in (sum(latest[-count:], Sums()) for count in _LATEST):
                if sums.gain < min(-margin * sums.rows, -ONE_SIDED_999 * math.sqrt(sums.variance)):
                    loss = -sums.gain / sums.rows
                    yield f"On the newest {sums.rows:,} rows they lost {loss:.4f} to {_NAMES[rival]}."
                    break

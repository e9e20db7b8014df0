"""Plots the measures of a backtest, day by day."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path

from clickgate.objectives.comparing import MEASURE_TITLES
from clickgate.objectives.metrics import Measures
from clickgate.storage.files import whole_file

_SHOWN = ("auc", "grouped_auc", "normalised_entropy", "calibration", "rmse")


def measured(days: Mapping[date, Measures]) -> list[str]:
    """The names of the measures to show: those that some day has."""
    return [name for name in _SHOWN if any(getattr(one, name) is not None for one in days.values())]


def plot(days: Mapping[date, Measures], target: Path) -> None:
    """One panel for each measure, in the format that `target`'s suffix names."""
    from matplotlib.dates import DateFormatter
    from matplotlib.figure import Figure

    names = measured(days) or ["auc"]
    figure = Figure(figsize=(8, 1 + 1.8 * len(names)), layout="constrained")
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(panels, names, strict=True):
        axes.plot(list(days), [getattr(one, name) for one in days.values()], marker="o")
        axes.set_ylabel(MEASURE_TITLES[name])
        axes.grid(alpha=0.3)
    panels[0].set_title("Each morning's champion on that day's rows")
    panels[-1].set_xticks(list(days)[:: len(days) // 10 + 1])
    panels[-1].xaxis.set_major_formatter(DateFormatter("%d %b"))
    with whole_file(target) as scratch:
        figure.savefig(scratch, format=target.suffix[1:])

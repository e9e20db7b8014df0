"""The lines of Monitoring's charts. Each point is a window, and opens it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from clickgate.health.readings import Reading, Window

_COLOURS = 6

_Values = Iterable[tuple[str, float | None]]


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    lines: dict[str, list[tuple[int, float]]]
    """By name: each point's place among the windows, and its value."""

    @property
    def values(self) -> list[float]:
        return [value for points in self.lines.values() for _, value in points]


def charts(windows: Sequence[Window]) -> list[Chart]:
    """Those that have anything to show."""

    def chart(title: str, note: str, values: Callable[[Window], _Values]) -> Chart:
        lines = defaultdict(list)
        for place, window in enumerate(windows):
            for name, value in values(window):
                if value is not None:
                    lines[name].append((place, value))
        return Chart(title, note, dict([*lines.items()][-_COLOURS:]))

    def by_version(measure: Callable[[Reading], float | None]) -> Callable[[Window], _Values]:
        return lambda window: ((_title(reading), measure(reading)) for reading in window.readings)

    def quality(name: str) -> Callable[[Window], _Values]:
        return by_version(lambda reading: getattr(reading.quality, name, None))

    def drift(window: Window) -> _Values:
        distances = {c.name: c.distance for reading in window.readings[:1] for c in reading.columns}
        return ((name, distances.get(name)) for name in columns)

    columns = _notable_columns(windows)
    found = [
        chart("AUC", "On shown impressions, once their clicks are in. 0.5 is chance.", quality("auc")),
        chart("Calibration", "Predicted over observed clicks. 1 is right.", quality("calibration")),
        chart("RMSE", "On labelled rows. Lower is better.", quality("rmse")),
        chart("Feature drift", "Distance from training, for the columns that drifted or count most.", drift),
        chart("Score drift", "Distance from the scores in training.", by_version(lambda r: r.score_distance)),
        chart("Traffic", "Rows scored in each window.", lambda window: [("rows", window.tally.served)]),
    ]
    return [chart for chart in found if chart.lines]


def _notable_columns(windows: Sequence[Window]) -> list[str]:
    worst: dict[str, tuple[bool, float]] = {}
    for column in (c for window in windows for reading in window.readings[:1] for c in reading.columns):
        if column.limit is not None:
            worst[column.name] = max(worst.get(column.name, (False, 0)), (column.drifted, column.reliance))
    return sorted(worst, key=worst.__getitem__, reverse=True)[:_COLOURS]


def _title(reading: Reading) -> str:
    return reading.version if reading.role == "champion" else f"{reading.version} {reading.role}"

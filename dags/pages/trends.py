"""What Monitoring's charts show. `charts.js` hands it to Plotly, which draws it in the browser."""

import html
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, NamedTuple

from clickgate.health.readings import JudgedWindow, LimitName, Reading, notable_columns
from clickgate.workflows.overview import Trends

_NAMED_LINES = 6
"""A chart has this many colours. Earlier versions share one grey line."""


class _Point(NamedTuple):
    """One line's value in one window, and the limits beyond which that value raises an alert."""

    line: str
    value: float | None
    limits: Sequence[float | None] = ()


_Measure = Callable[[JudgedWindow], Iterator[_Point]]


@dataclass
class _Line:
    """Parallel lists, as Plotly takes them. A None breaks the line."""

    x: list[str | None] = field(default_factory=list)
    y: list[float | None] = field(default_factory=list)
    text: list[str | None] = field(default_factory=list)
    """What hovering over each point shows."""

    def add(self, time: datetime | None, value: float | None = None, text: str | None = None) -> None:
        self.x.append(_stamp(time) if time else None)
        self.y.append(None if value is None else round(value, 5))
        self.text.append(text and _as_text(text))


def charts(trends: Trends) -> dict[str, Any]:
    """The charts that have anything to show, the period that they share, and the changes to mark on them."""
    windows = trends.windows
    if not windows:
        return {"charts": []}
    columns = notable_columns(windows, _NAMED_LINES)

    def drift(window: JudgedWindow) -> Iterator[_Point]:
        found = {column.name: column for reading in window.readings[:1] for column in reading.columns}
        return (_Point(name, found[name].distance, [found[name].limit]) for name in columns if name in found)

    def chart(title: str, note: str, axis: str, measure: _Measure, **look: bool) -> dict[str, Any]:
        return {"title": title, "note": note, "axis": axis, "lines": _lines(windows, measure), **look}

    calibration = _quality("calibration", "calibration_low", "calibration_high")
    entropy, distance = _quality("normalised_entropy", "normalised_entropy"), "distance from training"
    every = [
        chart(
            "AUC", "On shown rows, once their clicks are in. 0.5 is chance.", "AUC", _quality("auc", "auc")
        ),
        chart("Calibration", "Predicted over observed clicks. 1 is right.", "ratio", calibration),
        chart("Normalised entropy", "Log loss over a constant score's. Lower is better.", "ratio", entropy),
        chart("RMSE", "On labelled rows. Lower is better.", "RMSE", _quality("rmse")),
        chart(
            "AUC of further objectives",
            "The champion's, in windows with enough events.",
            "AUC",
            _further("auc", "auc"),
        ),
        chart(
            "Calibration of further objectives",
            "Predicted over observed events, allowing for those to come.",
            "ratio",
            _further("calibration", "calibration_low", "calibration_high"),
        ),
        chart("RMSE of further objectives", "The champion's. Lower is better.", "RMSE", _further("rmse")),
        chart("Feature drift", "The columns that drifted or count most.", distance, drift, from_zero=True),
        chart("Score drift", "How far the scores have moved.", distance, _score_drift, from_zero=True),
        chart(
            "Traffic",
            "A window below the limit is not judged.",
            "rows",
            _traffic,
            from_zero=True,
            counts=True,
        ),
    ]
    last = max([windows[-1].end, *(change.time for change in trends.promotions)])
    return {
        "period": [_stamp(windows[0].start), _stamp(last)],
        "changes": [
            {"time": time, "text": "<br>".join(_as_text(change.text) for change in together)}
            for time, together in groupby(trends.promotions, lambda change: _stamp(change.time))
        ],
        "charts": [one for one in every if one["lines"]],
    }


def _lines(windows: Sequence[JudgedWindow], measure: _Measure) -> list[dict[str, Any]]:
    """A value stands at its window's end, and a limit spans its window."""
    points: dict[str, list[tuple[JudgedWindow, _Point]]] = defaultdict(list)
    for window in windows:
        for point in measure(window):
            if point.value is not None:
                points[point.line].append((window, point))
    named = sorted(points, key=lambda name: points[name][-1][0].end)[-_NAMED_LINES:]
    values: dict[str | None, _Line] = defaultdict(_Line)
    limits: dict[str | None, dict[int, _Line]] = defaultdict(lambda: defaultdict(_Line))
    for name, found in points.items():
        key, last_end = name if name in named else None, None
        for window, point in found:
            if window.start != last_end:
                values[key].add(None)
            held = [limit for limit in point.limits if limit is not None]
            bounds = f" (limit {' to '.join(map(_figure, held))})" if held else ""
            values[key].add(window.end, point.value, f"{name}: {_figure(point.value)}{bounds}")
            last_end = window.end
            for place, limit in enumerate(held):
                line = limits[key][place]
                if line.x[-1:] != [_stamp(window.start)]:
                    line.add(None)
                    line.add(window.start, limit)
                line.add(window.end, limit)
    return [
        {"name": key and _as_text(key[:30]), **vars(line), "limits": [*map(vars, limits[key].values())]}
        for key, line in values.items()
    ]


def _quality(name: str, *limits: LimitName) -> _Measure:
    def measure(window: JudgedWindow) -> Iterator[_Point]:
        for reading in window.readings:
            value = getattr(window.judged_quality(reading), name, None)
            yield _Point(_title(reading), value, [reading.limits.get(limit) for limit in limits])

    return measure


def _further(name: str, *limits: LimitName) -> _Measure:
    def measure(window: JudgedWindow) -> Iterator[_Point]:
        for objective, one in window.champion.objectives.items() if window.champion else ():
            value = getattr(one.quality, name) if one.limits or not limits else None
            yield _Point(objective, value, [one.limits.get(limit) for limit in limits])

    return measure


def _score_drift(window: JudgedWindow) -> Iterator[_Point]:
    return (_Point(_title(one), one.score_distance, [one.limits.get("scores")]) for one in window.readings)


def _traffic(window: JudgedWindow) -> Iterator[_Point]:
    yield _Point("rows", window.tally.served, [window.min_rows])


def _title(reading: Reading) -> str:
    return reading.version if reading.role == "champion" else f"{reading.version} {reading.role}"


def _figure(value: float | None) -> str:
    return format(value, ",d" if isinstance(value, int) else ".3f")


def _stamp(time: datetime) -> str:
    """Plotly knows no time zones, so it gets UTC without one."""
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%S}"


def _as_text(text: str) -> str:
    """Plotly reads a few HTML tags in labels, links among them."""
    return html.escape(text, quote=False)

"""The Evidently metrics that reports are made of: its own drift test, and two custom ones."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from evidently import DataDefinition, Dataset, Report
from evidently.core.metric_types import (
    DataframeCalculation,
    DataframeMetric,
    SingleValueCalculation,
    SingleValueMetric,
)
from evidently.metrics import ValueDrift

from clickgate.health.measuring.columns import Distance
from clickgate.objectives.buckets import Bucketed

_USED_OF_THEME = ("colorway", "font", "hovermode", "paper_bgcolor", "plot_bgcolor", "xaxis", "yaxis")
"""Plotly stores its whole theme, with styles for maps and 3D, in every chart: 7.5 of a chart's 11 kB."""


class Figure(SingleValueMetric):
    """One point of one series in a panel. Stored reports and panels refer to it by the class's name."""

    name: str
    series: str


class FigureCalculation(SingleValueCalculation[Figure]):
    def calculate(self, context: Any, current_data: Dataset, reference_data: Any) -> Any:
        return self.result(float(current_data.column("value").data[self.display_name()]))

    def display_name(self) -> str:
        return f"{self.metric.name}: {self.metric.series}"


class Table(DataframeMetric):
    title: str


class TableCalculation(DataframeCalculation[Table]):
    def calculate(self, context: Any, current_data: Dataset, reference_data: Any) -> Any:
        return self.result(current_data.as_dataframe())

    def display_name(self) -> str:
        return self.metric.title


def table(title: str, header: Sequence[str], lines: Sequence[Sequence[str]]) -> list[Any]:
    """The widgets that draw a table. A table without lines has none."""
    rows = Dataset.from_pandas(pd.DataFrame(lines, columns=header), DataDefinition(text_columns=[*header]))
    return Report([Table(title=title)]).run(rows).to_snapshot_model().widgets if lines else []


def distance(name: str, buckets: Bucketed, limit: float) -> Distance:
    """Have Evidently measure and draw the Jensen-Shannon distance between a column's two sets of buckets."""
    # The numbering keeps buckets apart and in order, whatever their names. Plotly reads tags in a label.
    titles = pd.Index(
        [f"{index:02}: {html.escape(text, quote=False)}" for index, text in enumerate(buckets.names)]
    )
    definition = DataDefinition(categorical_columns=[name])
    current, reference = (
        Dataset.from_pandas(pd.DataFrame({name: pd.Categorical.from_codes(codes, titles)}), definition)
        for codes in (buckets.current, buckets.reference)
    )
    report = Report([ValueDrift(column=name, method="jensenshannon", threshold=limit)])
    # Rounding can take the divergence of equal distributions below zero, and its root to NaN.
    with np.errstate(invalid="ignore"):
        run = report.run(current, reference)
    widgets = run.to_snapshot_model().widgets
    for layout in (tab.widget.params["layout"] for widget in widgets for tab in widget.tabs):
        theme = layout["template"]["layout"]
        layout["template"] = {"layout": {name: theme[name] for name in _USED_OF_THEME}}
    return Distance(float(np.nan_to_num(run.dict()["metrics"][0]["value"])), widgets)

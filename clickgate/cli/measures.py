"""Shows the measures of several objectives side by side."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from clickgate.cli.command import table
from clickgate.runtime.terminal import printable

if TYPE_CHECKING:
    from clickgate.objectives.metrics import Measures

_TITLES = {
    "rows": "Rows",
    "clicks": "Events",
    "auc": "AUC",
    "log_loss": "Log loss",
    "calibration": "Calibration",
    "rmse": "RMSE",
}


def objectives_table(objectives: Mapping[str, "Measures"]) -> str:
    keys = [key for key in _TITLES if any(getattr(one, key) is not None for one in objectives.values())]
    rows = [
        (printable(name), *(_figure(getattr(one, key)) for key in keys)) for name, one in objectives.items()
    ]
    return table(("Objective", *map(_TITLES.__getitem__, keys)), rows)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"

"""What is recorded about a version: enough to serve it, judge it and trace where it came from."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from clickgate.config.schema import Schema
from clickgate.config.values import Frozen

# The files of a version. Only the first two are always there.
MODEL_FILE = "model.safetensors"
"""The compiled model that is judged and served."""
REFERENCE_FILE = "reference.parquet"
"""A sample of its rows and of its holdout, with features, labels and `_score`: monitoring's baseline."""
PARENT_FILE = "parent.safetensors"
"""The dense parent, compiled."""
EARLIER_FILE = "before-catch-up.safetensors"
"""The compiled model as it was before it learned the validation rows."""
DENSE_WEIGHTS_FILE = "dense-weights.safetensors"
PRUNED_WEIGHTS_FILE = "pruned-weights.safetensors"
LEARNER_FILE = "learner.safetensors"
"""What a trained `fm-ftrl` needs in order to go on learning."""

MANIFEST_FILE = "manifest.json"
CURVE_FILE = "curve.json"
"""The file in which training leaves the manifest's `curve`."""

IN_VALIDATION = "_validation"
"""The reference sample's column that marks the rows to which the model was not fitted."""
ANONYMOUS = "anonymous"
"""The note in a reference sample's Parquet metadata that holds its `Anonymous` figures."""

_PARTS = {
    "D": "the deep network (D)",
    "R": "field pairs (R)",
    "F": "embeddings (F)",
    "C": "cross layers (C)",
    "L": "linear weights (L)",
}


def sparsity_label(sparsity: Mapping[str, float]) -> str:
    """A label such as `D-99 R-95 F-40`. Shares are rounded down, since pruning overshoots a little."""
    return " ".join(f"{part}-{int(100 * share + 0.05)}" for part, share in sparsity.items())


def sparsity_in_words(sparsity: Mapping[str, float]) -> str:
    """What `sparsity_label` stands for."""
    shares = [f"{int(100 * share + 0.05)}% of {_PARTS.get(part, part)}" for part, share in sparsity.items()]
    return f"Pruned away: {', '.join(shares)}." if shares else "Nothing is pruned."


class Stage(Frozen):
    """The model after one step of pruning, on validation rows. The first stage is the dense parent."""

    name: str
    sparsity: dict[str, float] = {}
    """By part: D (MLP), R (field pairs), F (embeddings), and others that a family has."""
    measure: float
    """AUC, or RMSE for regression."""
    further: dict[str, float] = Field({}, exclude_if=lambda measures: not measures)
    """The same measure of each further objective."""
    held: bool = True
    weight_bytes: int
    microseconds_per_row: float


class Pruned(Frozen):
    """What pruning did."""

    stages: tuple[Stage, ...] = ()
    sparsity: dict[str, float] = {}
    """The sparsity of the stage that was kept. It is empty if none held."""
    facts: dict[str, float] = {}


class Anonymous(Frozen):
    """What monitoring needs of a reference sample, and cannot work out once its ids have been taken out."""

    unknown_shares: dict[str, float]
    reliance: dict[str, float]


class Onset(Frozen):
    """A time at which the world changed."""

    time: datetime
    older_share: float
    """The share of the rows before it that training keeps."""


class Lineage(Frozen):
    """The code, settings, rows and earlier weights that a version was made from."""

    code_version: str
    seed: int
    settings: dict[str, Any]
    """The sections of the configuration that shaped the model."""
    partitions: tuple[str, ...]
    train_rows: int
    validation_rows: int
    """These two count the rows of this run. A continued version has also learned its predecessor's."""
    first_time: datetime
    started_from: str | None = None
    """The version whose weights it started from."""
    continued: bool = False
    """It is `started_from` after learning the newer rows, and not a full retrain."""
    fitted_rows: int | None = None
    """The number of all the rows that shaped its weights, if it was recorded."""
    fitted_through: datetime | None = None
    """The time of the newest of those rows."""
    onsets: tuple[Onset, ...] = ()
    side_removals: int = 0
    """How many partitions of side tables and events had been removed by then."""

    event_spans: dict[str, tuple[tuple[datetime, datetime], ...]] = Field(
        {}, exclude_if=lambda spans: not spans
    )
    """For each further objective with events, the stretches of time that those covered."""


class Manifest(Frozen):
    format: Literal[1] = 1
    family: str
    log_schema: Schema
    seen_through: datetime
    """The time of the newest row that it was fitted to or chosen by. Only later rows may judge it."""
    lineage: Lineage
    stages: tuple[Stage, ...] = ()
    sparsity: dict[str, float] = {}
    """The sparsity of the stage that was kept."""
    facts: dict[str, float] = {}
    """Figures from training and pruning, such as `alive_neurons` and `auc_without_mlp`."""
    curve: tuple[float, ...] = ()
    """The validation measure after each epoch of the dense model."""
    has_earlier: bool = False
    """Whether it has an `EARLIER_FILE`."""
    checksums: dict[str, str] = {}
    """SHA-256 by file name."""
    replaced: dict[str, str] = Field({}, exclude_if=lambda names: not names)
    """By file name, the file that stands in for it since rows were taken out of it."""

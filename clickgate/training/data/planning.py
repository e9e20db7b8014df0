"""The plan of one training: which rows it reads, and whether it continues the champion.

`workflows.planning` makes the plan, since that takes the registry.
"""

from datetime import datetime
from typing import NamedTuple

from clickgate.config.values import Frozen
from clickgate.storage.manifest import Onset
from clickgate.training.data.split import Boundaries


class TrainingData(Frozen):
    """Everything about its rows that a training is given."""

    boundaries: Boundaries
    fingerprint: str
    """Identifies the rows. It ignores the champion, so a promotion alone leads to no new version."""
    onsets: tuple[Onset, ...] = ()
    open_onset: datetime | None = None
    """The one of `onsets` whose `older_share` a full retrain chooses."""
    continues: str | None = None
    """The champion, if the training goes on from it."""
    side_removals: int = 0
    """How many partitions of side tables had been removed when this was planned."""
    removals: int = 0
    """How many batches had been removed when this was planned. A further removal voids the training."""
    warnings: tuple[str, ...] = ()


class PlannedRows(NamedTuple):
    """The rows that the next training reads. Experiments read the same ones."""

    boundaries: Boundaries
    onsets: tuple[Onset, ...]
    open_onset: datetime | None
    """The one of `onsets` whose `older_share` a full retrain chooses."""
    has_new_onset: bool
    """Whether the open onset is one that the champion does not know."""

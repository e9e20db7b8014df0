"""The `pruning` section of the settings."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from clickgate.config.values import Frozen, Share

Part = Literal["D", "C", "R", "F", "L"]
"""D: the MLP. C: the CIN or the cross layers. R: field pairs. F: embeddings. L: linear weights."""
Precision = Literal["float32", "float16", "int8"]
Profile = Literal["accuracy", "latency", "memory"]

_PROFILES: dict[Profile, dict[Part, float]] = {
    "accuracy": {"D": 0.9, "C": 0.9, "R": 0.9, "F": 0.4, "L": 0.0},
    "latency": {"D": 0.99, "C": 0.99, "R": 0.95, "F": 0.4, "L": 0.0},
    "memory": {"D": 0.99, "C": 0.99, "R": 0.95, "F": 0.9, "L": 0.7},
}


class Pruning(Frozen):
    """How far a network is pruned. Its parts are D (the MLP), C (the CIN or the cross layers), R (the field
    pairs), F (the embeddings) and L (the linear weights).
    """

    profile: Profile = "latency"
    """The share of each part that becomes zero. `accuracy` is D-90 C-90 R-90 F-40, `latency` is D-99 C-99
    R-95 F-40, and `memory` is D-99 C-99 R-95 F-90 L-70.
    """
    sparsity: dict[Part, Annotated[float, Field(ge=0, lt=1)]] = {}
    """Replaces the profile's target for the parts named, as in `{D: 0.98, F: 0}`. 0 leaves a part dense."""
    precision: Precision | None = None
    """The precision of the pruned model's per-feature tables, in the families that the native kernel scores.
    By default it is `int8` in the `memory` profile, and otherwise `float32`.
    """
    tolerance: NonNegativeFloat | None = None
    """The validation AUC that a stage may lose or, for regression, the share by which RMSE may rise. By
    default it is half of `gate.margin`.
    """
    epochs: PositiveFloat | None = None
    """The passes over the training rows, for all stages together. By default there is one, but with at least
    300 steps a stage (600 for R) and over at most the newest 3 million rows.
    """
    distillation: Share = 1.0
    """The share of the training target that is the dense parent's score. The rest is the label. On small logs
    the label overfits, and fewer stages hold.
    """
    embedding_threshold: Literal["global", "field"] = "global"
    """`global` prunes all embeddings by one threshold. `field` prunes each field's by the same share."""

    @property
    def targets(self) -> dict[Part, float]:
        """The sparsity to reach, in the order of the stages."""
        return {part: share for part, share in (_PROFILES[self.profile] | self.sparsity).items() if share}

    @property
    def embedding_precision(self) -> Precision:
        return self.precision or ("int8" if self.profile == "memory" else "float32")

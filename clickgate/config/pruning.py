"""How far a model is pruned."""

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
    profile: Profile = "latency"
    sparsity: dict[Part, Annotated[float, Field(ge=0, lt=1)]] = {}
    """Replaces the profile's target for the parts named. 0 leaves a part dense."""
    precision: Precision | None = None
    """Of the pruned model's embeddings. By default int8 in the `memory` profile, else float32."""
    tolerance: NonNegativeFloat | None = None
    """How much validation AUC (or relative RMSE) a stage may lose. By default half of `gate.margin`."""
    epochs: PositiveFloat | None = None
    """Passes over the training rows, for all stages together. By default chosen from the data's size."""
    distillation: Share = 1.0
    """The share of the training target that is the dense parent's score, the rest being the label."""
    embedding_threshold: Literal["global", "field"] = "global"

    @property
    def targets(self) -> dict[Part, float]:
        """The sparsity to reach, in the order of the stages."""
        return {part: share for part, share in (_PROFILES[self.profile] | self.sparsity).items() if share}

    @property
    def embedding_precision(self) -> Precision:
        return self.precision or ("int8" if self.profile == "memory" else "float32")

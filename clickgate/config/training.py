"""How the torch models are shaped and trained. A setting left at `null` is chosen to suit the data."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from clickgate.config.values import Duration, Frozen

Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class Training(Frozen):
    embedding_size: PositiveInt | None = None
    hidden: Widths = (400, 400, 400)
    """The widths of the MLP's layers."""
    cin: Widths = (100, 100, 50)
    """The widths of xDeepFM's compressed interaction network."""
    cross_layers: PositiveInt = 3
    """The depth of Deep & Cross's cross network."""
    linear: bool = True
    """Give each feature a weight of its own, in the families whose papers do without one."""

    epochs: PositiveInt | None = None
    """At most this many passes over the training rows."""
    patience: PositiveInt = 2
    """Stop after this many epochs without a better validation measure."""
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    """Adam's. The per-feature tables' rates are scaled along with it."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    regularisation: NonNegativeFloat = 1.0
    """Scales the penalties on embeddings and on Poly2's pairs; with `method: paper`, its L2 of 3e-7."""
    method: Literal["adaptive", "paper"] = "adaptive"
    """`paper` is DeepLight's own: dense Adam with plain L2, no weight averaging, all parts pruned at once."""
    warm_start: bool = False
    """Start from the champion's dense weights."""
    catch_up: bool = True
    """Let the finished model learn the validation rows too."""
    full_every: Duration = timedelta(days=7)
    """Retrain from nothing this often, and in between continue the champion. `0d` never continues."""

    device: Literal["auto", "cpu"] = "auto"
    """`auto` takes a CUDA GPU when there is one."""
    ranks: PositiveInt = 1
    """Processes that share the rows, launched by torchrun. On GPUs, one each."""
    checkpoint_every: Duration = timedelta(minutes=1)

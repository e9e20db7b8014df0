"""The `training` section of the settings."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, StringConstraints

from clickgate.config.values import Duration, Frozen

Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class Training(Frozen):
    """How the networks are shaped and trained. A setting left at `null` is chosen to suit the data."""

    where: Annotated[str, StringConstraints(min_length=1)] | None = Field(
        None, exclude_if=lambda sql: not sql
    )
    """A SQL condition on the log's own columns, such as `tab = '1'`. Only the rows that meet it are learned,
    judged and monitored, in every family. Counts still see all rows.
    """

    embedding_size: PositiveInt | None = None
    """The length of each embedding. By default it is 32 for up to 12 fields, 16 for up to 25, and otherwise
    10. It is less where the table would pass 16 million weights.
    """
    hidden: Widths = (400, 400, 400)
    """The widths of the MLP's layers."""
    cin: Widths = (100, 100, 50)
    """The widths of xDeepFM's compressed interaction network."""
    cross_layers: PositiveInt = 3
    """The depth of the cross network of `dcn` and `dcnv2`."""
    linear: bool = True
    """Gives each feature a weight of its own. `false` takes that term out of `fwfm`, `deepfwfm`, `dcn`,
    `dcnv2` and `finalmlp`, as their papers have them.
    """

    epochs: PositiveInt | None = None
    """The most passes over the training rows. By default it is 12 on a small log, and falls to 1 from 4
    million rows.
    """
    patience: PositiveInt = 2
    """Training stops after this many epochs that each lower the validation loss by less than 0.05%."""
    batch_size: PositiveInt | None = None
    """The rows of one step. By default it is 128 to 2,048, for about 150 steps an epoch."""
    learning_rate: PositiveFloat | None = None
    """Adam's rate, with which the rates of the per-feature tables scale. By default it is 0.002 for batches
    of up to 512 and 0.004 for 2,048, or 0.001 with `method: paper`.
    """
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The dropout after each hidden layer."""
    regularisation: NonNegativeFloat = 1.0
    """Scales the penalties on embeddings and on `poly2`'s pairs. The linear term chooses its own. With
    `method: paper` it scales the paper's L2 of 3e-7.
    """
    method: Literal["adaptive", "paper"] = "adaptive"
    """`adaptive` is clickgate's own recipe. `paper` is DeepLight's: dense Adam with plain L2 on every weight,
    without the linear fit, averaging or smoothing, and with all parts pruned at once.
    """
    warm_start: bool = False
    """Every training is a full one that starts from the champion's dense weights. Features are matched by
    value, and a new value starts as its field's "unknown". If the champion has other columns or another
    shape, or has learned erased rows, training says so and starts afresh.
    """
    catch_up: bool = True
    """Lets the finished model learn the validation rows too. With `false` it does not, and every training is
    a full one.
    """
    full_every: Duration = timedelta(days=7)
    """A model is trained from nothing this often, and in between the champion is continued. It is counted on
    the log's clock or, for a log without times, on the workspace's. `0d` never continues.
    """

    device: Literal["auto", "cpu"] = "auto"
    """`auto` takes a CUDA GPU when there is one, and `cpu` never does."""
    ranks: PositiveInt = 1
    """The processes that train together, each on its share of the rows. On GPUs, each takes one."""
    checkpoint_every: Duration = timedelta(minutes=1)
    """How often a training saves its state, so that it can go on after a kill."""

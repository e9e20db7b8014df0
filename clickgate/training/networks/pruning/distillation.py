"""What a network learns while it is pruned: its dense parent's scores, in place of some or all of the labels.

Hinton, Vinyals and Dean (2015), "Distilling the Knowledge in a Neural Network".
"""

from dataclasses import replace

import numpy as np
import torch

from clickgate.models.weights import Trained
from clickgate.objectives import by_objective
from clickgate.training.networks.loss import Losses, losses_of
from clickgate.training.networks.rows import EncodedRows
from clickgate.training.networks.trainer import Trainer

_MOST_WEIGHT = 10.0
_SENSITIVITY = {"binary": 0.1, "regression": 2.5}
"""About how much AUC, or what share of RMSE, is lost for each unit of squared error in a network's output."""


def for_distillation(parent: Trained) -> Losses:
    """The parent's losses without the calibration of its logits, which each stage gets anew."""
    return Losses(
        replace(loss, shift=0.0, scale=1.0) if loss.task.predicts_clicks else loss
        for loss in losses_of(parent)
    )


def distilled(trainer: Trainer, share: float) -> tuple[EncodedRows, Losses]:
    """The trainer's rows with that `share` of each target taken from its network, and the losses to use."""
    rows, losses, outputs = trainer.rows, trainer.losses, by_objective(trainer.training_outputs())
    scores = np.stack([loss.scores(own) for loss, own in zip(losses, outputs, strict=True)], axis=1)
    targets = share * scores.reshape(rows.targets.shape) + (1 - share) * rows.targets
    taught = replace(rows, targets=targets.astype(np.float32))
    if rows.maturity is None:
        return taught, losses
    # The parent has a score for every row, whether or not the row's label is known or had its click.
    own, labels, maturity = map(torch.from_numpy, (outputs, rows.targets, rows.maturity))
    exposures = [
        losses.exposure(place, own.unbind(), labels, maturity, rows.parents) for place in range(len(losses))
    ]
    known = share + (1 - share) * torch.stack(exposures, 1).numpy()
    # Each objective is weighted so that its loss rises alike for the same harm to its measure. Otherwise a
    # rare one, whose loss is flat, would be the first to lose its share of the network.
    harms = [
        _SENSITIVITY[loss.task.name] / max(float(loss.derivatives(one, one)[1].mean()), 1e-9)
        for loss, one in zip(losses, own, strict=True)
    ]
    weights = trainer.ranks.broadcast([min(harm / harms[0], _MOST_WEIGHT) for harm in harms])
    balanced = Losses(replace(loss, weight=weight) for loss, weight in zip(losses, weights, strict=True))
    return replace(taught, maturity=known, parents=(None,) * len(losses)), balanced

"""A further loss on the order of the rows of each user's visit, for a gate that goes by AUC by user.

Of two rows of one visit, of which one was clicked, the first is that one with the chance σ(z₁ − z₂). That
holds for calibrated logits z, so the log loss of such pairs has the same optimum as that of the rows. It only
spends more of the network on what differs within a visit. The loss is RankNet's: Burges et al. (2005),
"Learning to Rank using Gradient Descent".

A visit is a user's rows that have the same counts and histories. Across visits the later row's features tell
the earlier one's label. A model that learns such pairs has a far higher AUC by user, and ranks no better.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from clickgate.config.schema import TIME, Schema
from clickgate.config.values import MICROSECOND
from clickgate.ingestion.values.cells import column
from clickgate.objectives.metrics import AnyFloats, grouped_auc
from clickgate.training.data.dataset import Dataset
from clickgate.training.networks.loss import Loss
from clickgate.training.networks.rows import RUN, EncodedRows


def visits_of(frames: Iterable[pl.DataFrame], schema: Schema) -> NDArray[np.int64]:
    """A number for each row's visit, or 0 for a row without a user."""
    user, entities = column(str(schema.columns.user)), schema.entities.values()
    lists = {
        *schema.histories,
        *(name for name, kind in schema.fields if kind == "multi" and name in schema.rolling_names),
    }
    parts = [user, *(column(name).list.join(",") for name in sorted(lists))]
    if steps := [
        one.step // MICROSECOND for entity in entities for one in (entity.counts, entity.recent) if one
    ]:
        parts.append(pl.col(TIME).dt.epoch("us") // math.gcd(*steps))
    visit = pl.when(user.is_not_null()).then(pl.struct(parts).hash().reinterpret(signed=True)).otherwise(0)
    return np.concatenate([frame.select(visit).to_series().to_numpy() for frame in frames])


def pair_slopes(logits: Tensor, labels: Tensor, weights: Tensor, visits: Tensor) -> Tensor:
    """The derivative by each logit, for a batch that `in_runs` has ordered. The visit 0 stands for none.

    A row's pairs together count as much as its own loss.
    """
    slopes, partners = torch.zeros_like(logits), torch.zeros_like(logits)
    pairs = []
    for gap in range(1, min(RUN, len(logits))):
        first, second = slice(None, -gap), slice(gap, None)
        is_pair = ((visits[first] == visits[second]) & (visits[first] != 0)).to(logits.dtype)
        partners[first] += is_pair
        partners[second] += is_pair
        pairs.append((first, second, is_pair))
    for first, second, is_pair in pairs:
        ahead, one, other = torch.sigmoid(logits[first] - logits[second]), labels[first], labels[second]
        slope = (
            (other * (1 - one) * ahead - one * (1 - other) * (1 - ahead)) * weights[first] * weights[second]
        )
        slope *= 2 * is_pair / (partners[first] + partners[second]).clamp(min=1)
        slopes[first] += slope
        slopes[second] -= slope

    return slopes


class Gain(NamedTuple):
    """What the loss has changed on the validation rows."""

    by_visit: float
    by_user: float
    """These two are in AUC. One is NaN if no group has both a click and a non-click."""
    log_loss: float
    """As a share."""

    @classmethod
    def of(
        cls, ordered: AnyFloats, plain: AnyFloats, loss: Loss, rows: EncodedRows, dataset: Dataset
    ) -> "Gain":
        """`ordered` and `plain` are the main objective's outputs for `rows`, with the loss and without it."""
        visits = pl.Series(visits_of(dataset.frames("validation"), dataset.schema)).replace(0, None)
        users = dataset.scan("validation").select(column(str(dataset.schema.columns.user))).collect()
        by_visit, by_user = (
            grouped_auc(rows.targets, ordered, rows.weights, groups)
            - grouped_auc(rows.targets, plain, rows.weights, groups)
            for groups in (visits, users.to_series())
        )
        ours, theirs = (loss.mean(rows, loss.centred(rows, outputs)) for outputs in (ordered, plain))
        return cls(by_visit, by_user, ours / theirs - 1)

    def wins(self, entropy_margin: float) -> bool:
        """It may use half of what the gate allows, since pruning needs the rest."""
        return self.by_visit > 0 and self.by_user > 0 and self.log_loss < entropy_margin / 2

    def __str__(self) -> str:
        aucs = f"{self.by_visit:+.4f} in AUC by visit, {self.by_user:+.4f} by user"
        return f"{aucs}, and {self.log_loss:+.2%} in log loss"

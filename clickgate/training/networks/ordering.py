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

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from torch import Tensor

from clickgate.config.schema import TIME, Schema
from clickgate.config.values import MICROSECOND
from clickgate.ingestion.values.cells import column

_RUN = 8
"""So many of a visit's rows stay together in a batch. More would make its gradient noisier."""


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


def in_runs(
    order: NDArray[np.int64], visits: NDArray[np.int64], random: np.random.Generator
) -> NDArray[np.int64]:
    """The rows of a random `order`, rearranged so that short runs of them share their visit."""
    by_visit = order[np.argsort(visits[order], kind="stable")]
    turns = random.permutation(len(order) // _RUN + 1).repeat(_RUN)[: len(order)]
    return by_visit[np.argsort(turns, kind="stable")]


def pair_slopes(logits: Tensor, labels: Tensor, weights: Tensor, visits: Tensor) -> Tensor:
    """The derivative by each logit, for a batch that `in_runs` has ordered. The visit 0 stands for none.

    A row's pairs together count as much as its own loss.
    """
    slopes, partners = torch.zeros_like(logits), torch.zeros_like(logits)
    pairs = []
    for gap in range(1, min(_RUN, len(logits))):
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

"""What a model keeps of its earlier rows, so that it can learn later ones without reading those again.

Each array has one number for each row of the tables:

    counts              how often the feature has occurred
    TABLE.squares       Adagrad's sum of squared gradients
    TABLE.penalty       the L2 penalty that the feature pays over all its rows
    prior, curvature    together, the precision of its linear weight (one for each objective)
"""

import numpy as np
import torch
from numpy.typing import NDArray

from clickgate.training.networks.linear.priors import LinearEvidence
from clickgate.training.networks.optimisers.row_optimiser import RowAdagrad
from clickgate.training.networks.trainer import Trainer

Evidence = dict[str, NDArray[np.float32]]


def evidence_of(trainer: Trainer, linear: LinearEvidence | None) -> Evidence:
    counts = trainer.feature_counts.counts
    tensors = {"counts": counts}
    for name, table in trainer.tables.items():
        if isinstance(table, RowAdagrad):
            tensors |= {
                f"{name}.squares": table.squares,
                f"{name}.penalty": table.penalties * counts.clamp(min=1),
            }
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    return arrays | {
        name: array.astype(np.float32) for name, array in (linear._asdict() if linear else {}).items()
    }


def resume(trainer: Trainer, evidence: Evidence) -> None:
    """Set a new trainer's optimisers as if they had also learned the earlier rows."""
    counts = trainer.feature_counts.counts
    earlier = {name: torch.from_numpy(array).to(counts) for name, array in evidence.items()}
    counts += earlier["counts"]
    for name, table in trainer.tables.items():
        if isinstance(table, RowAdagrad):
            table.squares.copy_(earlier[f"{name}.squares"])
            table.penalties.copy_(earlier[f"{name}.penalty"] / counts.clamp(min=1))


def for_vocabulary(evidence: Evidence, sources: NDArray[np.int64], is_new: NDArray[np.bool_]) -> Evidence:
    """The evidence rearranged for a grown vocabulary, where `sources` holds each feature's former id.

    A new feature takes that id's priors, and none of its rows.
    """
    return {
        name: array[sources]
        if name.endswith(("prior", "penalty"))
        else np.where(is_new.reshape(-1, *[1] * (array.ndim - 1)), np.float32(0), array[sources])
        for name, array in evidence.items()
    }

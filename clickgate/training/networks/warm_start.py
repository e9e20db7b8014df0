"""Starts a network from an earlier model's weights, although the vocabulary has changed."""

import numpy as np
import torch
from numpy.typing import NDArray

from clickgate.features.encoding.encoder import Encoder
from clickgate.models.network import Network
from clickgate.models.weights import Trained

_VOCABULARY = {"offsets", "slot_fields"}


def copy_weights(network: Network, encoder: Encoder, earlier: Trained) -> bool:
    """Copy what `earlier` learned. False, with nothing copied, if its columns or its shape are not the same.

    A value new to the vocabulary starts as the donor scored it: as its field's "unknown".
    """
    ours, theirs = (shape.model_dump(exclude=_VOCABULARY) for shape in (network.shape, earlier.network.shape))
    if ours != theirs or encoder.fields != earlier.encoder.fields:
        return False
    rows = torch.from_numpy(former_ids(encoder, earlier.encoder)[0])
    for own, given in zip(network.parameters(), earlier.network.parameters(), strict=True):
        if own.requires_grad:
            own.data.copy_(given)
        else:  # a table; Poly2's hashed pairs lie beyond the features, and hash differently now
            own.data[: len(rows)] = given[rows].to(own.device)
    return True


def former_ids(encoder: Encoder, earlier: Encoder) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The id that `earlier` gave each of `encoder`'s features, and which of them it took for "unknown"."""
    known = encoder.ids_in(earlier)
    return np.where(known < 0, np.repeat(earlier.unknown_ids, np.diff(encoder.offsets)), known), known < 0

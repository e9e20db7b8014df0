"""Opens compiled models that earlier releases stored, so that they keep their scores."""

import numpy as np

from clickgate.scoring.file import Header, Tensors


def tensors_of_today(header: Header, tensors: Tensors) -> Tensors:
    """An FTRL model without weights for unknown values scores those values as zero."""
    if header.engine == "hashed":
        return {"unknown": np.zeros(len(header.log_schema.fields), np.float32), **tensors}
    return tensors

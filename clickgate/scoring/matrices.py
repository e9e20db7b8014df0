"""A weight matrix in a compiled file: whole, or only its non-zero cells, whichever is smaller."""

import numpy as np
from numpy.typing import NDArray

from clickgate.scoring.file import Tensors


def to_tensors(matrix: NDArray[np.float32]) -> Tensors:
    places = np.flatnonzero(matrix).astype(np.uint32)
    if 2 * len(places) >= matrix.size:
        return {"cells": matrix}
    return {"cells": matrix.reshape(-1)[places], "places": places, "shape": np.array(matrix.shape)}


def from_tensors(tensors: Tensors) -> NDArray[np.float32]:
    if "places" not in tensors:
        return tensors["cells"]
    matrix = np.zeros(tensors["shape"], np.float32)
    matrix.reshape(-1)[tensors["places"]] = tensors["cells"]
    return matrix

"""FwFM's term, trained on its surviving pairs alone, once pruning has fixed which they are.

Embeddings are [fields, size, rows].
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from clickgate.models.row_kernels import Floats, kernel


class SparsePairs(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, embeddings: Tensor, field_linear: Tensor, matrix: Tensor) -> Tensor:
        inputs, logits = (embeddings.contiguous(), field_linear, matrix), torch.zeros(embeddings.shape[2])
        context.save_for_backward(*inputs)
        _forward(*(tensor.detach().numpy() for tensor in (*inputs, logits)))
        return logits

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        embeddings, field_linear, matrix = context.saved_tensors
        found = torch.empty_like(embeddings), torch.empty_like(field_linear), torch.zeros_like(matrix)
        tensors = embeddings, field_linear, matrix, gradients[0].contiguous(), *found
        _backward(*(tensor.detach().numpy() for tensor in tensors))
        return found


@kernel
def _forward(embeddings: Floats, field_linear: Floats, matrix: Floats, logits: Floats) -> None:
    fields, size, rows = embeddings.shape
    for d in range(size):
        for i in range(fields):
            own, weight = embeddings[i, d], field_linear[i, d]
            for row in range(rows):
                logits[row] += weight * own[row]
            for j in range(i + 1, fields):
                strength = matrix[i, j]
                if strength != 0:
                    other = embeddings[j, d]
                    for row in range(rows):
                        logits[row] += strength * own[row] * other[row]


@kernel
def _backward(
    embeddings: Floats,
    field_linear: Floats,
    matrix: Floats,
    by_logits: Floats,
    by_embeddings: Floats,
    by_field_linear: Floats,
    by_matrix: Floats,
) -> None:
    fields, size, rows = embeddings.shape
    for d in range(size):
        for j in range(fields):
            own, by_own, weight, total = (
                embeddings[j, d],
                by_embeddings[j, d],
                field_linear[j, d],
                np.float32(0),
            )
            for row in range(rows):
                by_own[row] = weight * by_logits[row]
                total += own[row] * by_logits[row]
            by_field_linear[j, d] = total
            for i in range(j):
                strength = matrix[i, j]
                if strength != 0:
                    other, by_other, total = embeddings[i, d], by_embeddings[i, d], np.float32(0)
                    for row in range(rows):
                        by_own[row] += strength * by_logits[row] * other[row]
                        total += by_logits[row] * own[row] * other[row]
                    for row in range(rows):
                        by_other[row] += strength * by_logits[row] * own[row]
                    by_matrix[i, j] += total

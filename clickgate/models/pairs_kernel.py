"""FwFM's term and its gradient, for training on a CPU. Pairs of strength 0 cost nothing.

Embeddings are [fields, size, rows]. The weights and the logits of several objectives have one more axis, in
front. The loops take one tile of rows at a time, which fits the nearest cache.
"""

from typing import Any

import torch
from torch import Tensor

from clickgate.runtime.native.jit import inline, kernel
from clickgate.runtime.native.vectors import (
    WIDTH,
    fma,
    load,
    load_first,
    splat,
    store,
    store_first,
    total,
    zeros,
)

_TILE = 8 * WIDTH


class NativePairs(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, embeddings: Tensor, field_linear: Tensor, matrix: Tensor, keep_zeros: bool
    ) -> Tensor:
        """With `keep_zeros`, a strength of 0 gets no gradient."""
        embeddings, (fields, size, rows) = embeddings.contiguous(), embeddings.shape
        logits = torch.empty(*matrix.shape[:-2], rows)
        slopes = torch.empty(logits.numel() // rows, fields, size, rows)
        learns = matrix != 0 if keep_zeros else torch.ones_like(matrix) > 0
        weights = field_linear.view(-1, fields, size), (matrix + matrix.mT).view(-1, fields, fields)
        for own in zip(*weights, slopes, logits.view(-1, rows), strict=True):
            _run(_forward, embeddings, *own)
        context.save_for_backward(embeddings, slopes, learns)
        return logits

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        embeddings, slopes, learns = context.saved_tensors
        fields, size, rows = embeddings.shape
        by_logits = gradients[0].contiguous().view(-1, rows)
        by_field_linear, by_matrix = torch.zeros(*learns.shape[:-1], size), torch.zeros(learns.shape)
        found = by_field_linear.view(-1, fields, size), by_matrix.view(-1, fields, fields)
        for own in zip(learns.view(-1, fields, fields), by_logits, *found, strict=True):
            _run(_backward, embeddings, *own)
        by_embeddings = slopes[0] * by_logits[0]
        for own_slopes, own_gradient in zip(slopes[1:], by_logits[1:], strict=True):
            by_embeddings.addcmul_(own_slopes, own_gradient)
        return by_embeddings, by_field_linear, by_matrix, None


def _run(loop: Any, embeddings: Tensor, *others: Tensor) -> None:
    tensors = torch.empty(len(embeddings) * _TILE), embeddings, *others
    loop(*(tensor.detach().numpy() for tensor in tensors))


@inline
def _fill(tile: Any, embeddings: Any, d: int, first: int) -> None:
    """Past the last row, with zeros."""
    fields, size, rows = embeddings.shape
    for i in range(fields):
        store(
            tile, i * _TILE, load_first(embeddings, (i * size + d) * rows + first, rows - first, zeros(_TILE))
        )


@kernel
def _forward(tile: Any, embeddings: Any, field_linear: Any, both_ways: Any, slopes: Any, logits: Any) -> None:
    """`slopes` gets the derivative of each row's logit by each number of its embeddings."""
    (fields, size, rows), like = embeddings.shape, zeros(_TILE)
    for first in range(0, rows, _TILE):
        doubled = like
        for d in range(size):
            _fill(tile, embeddings, d, first)
            for i in range(fields):
                slope = linear = splat(field_linear[i, d], like)
                for j in range(fields):
                    if both_ways[i, j] != 0:
                        slope = fma(splat(both_ways[i, j], like), load(tile, j * _TILE, like), slope)
                store_first(slopes, (i * size + d) * rows + first, rows - first, slope)
                doubled = fma(load(tile, i * _TILE, like), slope + linear, doubled)
        store_first(logits, first, rows - first, doubled * splat(0.5, like))


@kernel
def _backward(
    tile: Any, embeddings: Any, learns: Any, by_logits: Any, by_field_linear: Any, by_matrix: Any
) -> None:
    (fields, size, rows), like = embeddings.shape, zeros(_TILE)
    for first in range(0, rows, _TILE):
        for d in range(size):
            _fill(tile, embeddings, d, first)
            for i in range(fields):
                weighted = load(tile, i * _TILE, like) * load_first(by_logits, first, rows - first, like)
                by_field_linear[i, d] += total(weighted)
                for j in range(i + 1, fields):
                    if learns[i, j]:
                        by_matrix[i, j] += total(weighted * load(tile, j * _TILE, like))

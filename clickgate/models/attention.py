"""The candidate's attention over a history, which gives each of its items a share of the field's embedding.

    share_j ∝ exp(sharpness · ⟨e_candidate, e_j⟩) / (1 + age_j)^decay

The newest item has the age 0. It follows Zhou et al. (2018), "Deep Interest Network for Click-Through Rate
Prediction", with a dot product in place of their small network, which would cost more than the whole of a
pruned model.

Embeddings learn with the shares held fixed, and the shares learn only their sharpness and their decay. For
the pair of the candidate and its history, that is the gradient of a smooth maximum over the items.
"""

import torch
from torch import Tensor, nn

from clickgate.models import row_kernels

_FIRST_SHARPNESS, _FIRST_DECAY = 3.0, 0.3
_PACE = 3.0
"""The two weights move this many times as fast as a weight of the MLP, since they have further to go."""


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(2))

    def sharpness_and_decay(self) -> tuple[Tensor, Tensor]:
        return _FIRST_SHARPNESS * (_PACE * self.weights[0]).exp(), _FIRST_DECAY + _PACE * self.weights[1]

    def forward(self, table: Tensor, candidates: Tensor, items: Tensor, values: Tensor) -> Tensor:
        """The shares, [rows, slots]. `items` are ids, newest first, and their `values` are 0 for padding."""
        queries = nn.functional.embedding(candidates, table)
        if self.training and table.is_cpu and table.dtype == torch.float32:
            groups = torch.zeros(items.shape[1], dtype=torch.int64)
            likeness = products_with_rows(table, items, values, groups, queries.unsqueeze(1))
        else:
            likeness = (nn.functional.embedding(items, table) * queries.unsqueeze(1)).sum(2)
        sharpness, decay = self.sharpness_and_decay()
        ages = torch.arange(items.shape[1], dtype=table.dtype, device=table.device)
        logits = sharpness * likeness - decay * (1 + ages).log()
        return logits.masked_fill(values == 0, -torch.inf).softmax(1)


def products_with_rows(
    table: Tensor, ids: Tensor, values: Tensor, slot_groups: Tensor, vectors: Tensor
) -> Tensor:
    """The dot product of each slot's row of `table` with its group's vector, or 0 for padding. CPU only."""
    found = torch.empty(ids.shape)
    tensors = table, ids, values, slot_groups, vectors, found
    row_kernels.products(*(tensor.detach().contiguous().numpy() for tensor in tensors))
    return found

"""The parts that families are built from. `embeddings` is always [rows, fields, size]."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from clickgate.models.network import Prunable
from clickgate.models.pairs_kernel import NativePairs


def pooled_products(embeddings: Tensor) -> Tensor:
    """Σ_{i<j} e_i ⊙ e_j as [rows, size], in O(nk): half of (square of sums − sum of squares)."""
    return (embeddings.sum(1).square() - embeddings.square().sum(1)) / 2


class SummedPairs(nn.Module):
    """FM: Σ_{i<j} ⟨e_i, e_j⟩. Several objectives each learn how much of it they take."""

    def __init__(self, heads: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.shares = nn.Parameter(torch.ones(heads)) if heads else None

    def forward(self, embeddings: Tensor) -> Tensor:
        summed = pooled_products(embeddings).sum(1)
        return summed if self.shares is None else summed.outer(self.shares)


class FieldPairs(Prunable):
    """FwFM: Σ_i ⟨e_i, v_i⟩ + Σ_{i<j} ⟨e_i, e_j⟩ R_ij."""

    part = "R"
    places: Tensor

    def __init__(self, fields: int, size: int, heads: tuple[int, ...] = ()) -> None:
        super().__init__()
        first, second = torch.triu_indices(fields, fields, 1)
        self.field_linear = nn.Parameter(torch.zeros(*heads, fields, size))
        self.strengths = nn.Parameter(torch.randn(*heads, len(first)) * 0.1)
        self.register_buffer("places", first * fields + second, persistent=False)

    def set_strength(self, one: int, other: int, strength: float) -> None:
        place = min(one, other) * self.field_linear.shape[-2] + max(one, other)
        self.strengths.data[..., self.places == place] = strength

    def matrix(self) -> Tensor:
        """R above the diagonal, zero elsewhere. Several objectives have one each."""
        *heads, fields, _ = self.field_linear.shape
        flat = self.strengths.new_zeros(*heads, fields * fields)
        return flat.index_copy(-1, self.places, self.strengths).view(*heads, fields, fields)

    def forward(self, embeddings: Tensor) -> Tensor:
        by_field = embeddings.permute(1, 2, 0)
        if self.training and embeddings.is_cpu and embeddings.dtype == torch.float32:
            native: Tensor = NativePairs.apply(
                by_field, self.field_linear, self.matrix(), self.trains_sparsely
            )
            return native.t()
        # With fields first, mixing them is one large matrix product, not one small product a row.
        mixed = (self.matrix() @ by_field.flatten(1)).view(*self.field_linear.shape, -1)
        return ((mixed + self.field_linear.unsqueeze(-1)) * by_field).sum((-3, -2)).t()

    def prunable(self) -> list[Tensor]:
        return [self.strengths]


class Cross(Prunable):
    """Deep & Cross: s_l = s_0 (s_{l-1}ᵀ w_l) + b_l + s_{l-1}, then a linear output."""

    part = "C"

    def __init__(self, width: int, layers: int, heads: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.randn(layers, width) * width**-0.5)
        self.biases = nn.Parameter(torch.zeros(layers, width))
        self.output = nn.Parameter(torch.randn(*heads, width) * width**-0.5)

    def forward(self, first: Tensor) -> Tensor:
        state = first
        for weight, bias in zip(self.weights, self.biases, strict=True):
            state = first * (state @ weight.unsqueeze(1)) + bias + state
        return state @ self.output.t()

    def prunable(self) -> list[Tensor]:
        return [self.weights]


class MatrixCross(Prunable):
    """DCNv2: s_l = s_0 ⊙ (W_l s_{l-1} + b_l) + s_{l-1}, then a linear output."""

    part = "C"

    def __init__(self, width: int, layers: int, heads: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.weights = nn.ParameterList(torch.randn(width, width) * width**-0.5 for _ in range(layers))
        self.biases = nn.Parameter(torch.zeros(layers, width))
        self.output = nn.Parameter(torch.randn(*heads, width) * width**-0.5)

    def forward(self, first: Tensor) -> Tensor:
        state = first
        for weight, bias in zip(self.weights, self.biases, strict=True):
            state = first * nn.functional.linear(state, weight, bias) + state
        return state @ self.output.t()

    def prunable(self) -> list[Tensor]:
        return list(self.weights)


class Cin(Prunable):
    """xDeepFM's compressed interaction network: x^l_h = Σ_ij W^l_hij x^{l-1}_i ⊙ x^0_j."""

    part = "C"

    def __init__(self, fields: int, widths: tuple[int, ...], heads: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.weights = nn.ParameterList(
            torch.randn(width, before * fields) * (before * fields) ** -0.5
            for before, width in pairwise((fields, *widths))
        )
        self.output = nn.Parameter(torch.randn(*heads, sum(widths)) * sum(widths) ** -0.5)

    def forward(self, embeddings: Tensor) -> Tensor:
        first = state = embeddings.transpose(1, 2)
        pooled = []
        for weight in self.weights:
            state = (state.unsqueeze(3) * first.unsqueeze(2)).flatten(2) @ weight.T
            pooled.append(state.sum(1))
        return torch.cat(pooled, 1) @ self.output.t()

    def prunable(self) -> list[Tensor]:
        return list(self.weights)

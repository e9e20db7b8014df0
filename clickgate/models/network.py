"""What every family shares: per-feature tables as its input, and a calibrated output."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from clickgate.config.families import Family
from clickgate.config.pruning import Part
from clickgate.config.values import Frozen
from clickgate.models.attention import Attention

EMBEDDING_DEVIATION = 0.01


class Shape(Frozen):
    """Everything that decides which weights a network has."""

    family: Family
    offsets: tuple[int, ...]
    """The first feature id of each field, then the number of features."""
    slot_fields: tuple[int, ...]
    embedding_size: int
    hidden: tuple[int, ...]
    cin: tuple[int, ...]
    cross_layers: int
    linear: bool
    objectives: int = Field(1, exclude_if=lambda count: count == 1)
    histories: dict[int, int] = Field({}, exclude_if=lambda histories: not histories)
    """For the place of each history among the fields, that of the field which it lists."""

    @property
    def fields(self) -> int:
        return len(self.offsets) - 1

    def slots_of(self, field: int) -> slice:
        first = self.slot_fields.index(field)
        return slice(first, first + self.slot_fields.count(field))

    @property
    def heads(self) -> tuple[int, ...]:
        """The extra axis of the outputs and of each objective's own weights. One objective needs none."""
        return (self.objectives,) if self.objectives > 1 else ()

    @property
    def width(self) -> int:
        """The length of all the fields' embeddings, concatenated."""
        return self.fields * self.embedding_size


@dataclass(frozen=True)
class Lookup:
    """Which rows of the tables a batch reads."""

    ids: Tensor
    """int32 [rows, slots]"""
    values: Tensor
    """float32 [rows, slots]"""


class EmbeddingTable(nn.Module):
    """One vector a feature. Slots are summed into groups: the fields, or one group for linear weights."""

    slot_groups: Tensor

    def __init__(self, weight: Tensor, slot_groups: tuple[int, ...]) -> None:
        super().__init__()
        # Autograd would build a gradient as large as the table; the row optimiser does without one.
        self.weight = nn.Parameter(weight, requires_grad=False)
        self.groups = max(slot_groups) + 1
        self.register_buffer("slot_groups", torch.tensor(slot_groups), persistent=False)

    def forward(self, lookup: Lookup) -> Tensor:
        """[rows, groups, size]"""
        slots = nn.functional.embedding(lookup.ids, self.weight) * lookup.values.unsqueeze(2)
        if self.groups == len(self.slot_groups):
            return slots
        if self.groups == 1:
            return slots.sum(1, keepdim=True)
        return nn.functional.one_hot(self.slot_groups, self.groups).T.to(slots.dtype) @ slots


class Network(nn.Module):
    """A family adds its parts in `__init__` and says in `interact` what they make of the embeddings.

    Several objectives share the embeddings and the hidden layers. Each has its own linear term, field pairs
    and output weights, and a logit is then [rows, objectives] in place of [rows].
    """

    embedded: ClassVar[bool] = True
    linear_is_optional: ClassVar[bool] = False
    vocabulary_can_grow: ClassVar[bool] = True
    """False where a weight's place is computed from feature ids, which shift when a value is added."""
    sums_every_pair: ClassVar[bool] = False
    """True where, as in FM, a useless pair of fields cannot be weakened. Its penalty is then larger."""
    shift: Tensor
    scale: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.bias = nn.Parameter(torch.zeros(shape.heads))
        self.tables = nn.ModuleDict()
        features = shape.offsets[-1]
        if shape.linear or not self.linear_is_optional:
            # An item's linear weight is about it as the candidate, so histories get a group that is unread.
            groups = tuple(int(field in shape.histories) for field in shape.slot_fields)
            self.tables["linear"] = EmbeddingTable(torch.zeros(features, shape.objectives), groups)
        if self.embedded:
            weight = torch.randn(features, shape.embedding_size) * EMBEDDING_DEVIATION
            self.tables["embeddings"] = EmbeddingTable(weight, shape.slot_fields)
        self.attentions = nn.ModuleList(Attention() for _ in shape.histories)
        # Calibration sets these; for regression they also undo the standardising of the label.
        self.register_buffer("shift", torch.zeros(shape.heads))
        self.register_buffer("scale", torch.ones(shape.heads))

    def interact(self, embeddings: Tensor) -> Tensor:
        """[rows, fields, size] to this family's share of the logit, [rows]."""
        raise NotImplementedError

    def lookup(self, ids: Tensor, values: Tensor) -> Lookup:
        """The rows to read. The values of a history's slots become the shares that attention gives them."""
        if not self.shape.histories:
            return Lookup(ids, values)
        table, parts, done = self.named_tables()["embeddings"].weight, list[Tensor](), 0
        for attention, (field, listed) in zip(self.attentions, self.shape.histories.items(), strict=True):
            slots, candidates = self.shape.slots_of(field), ids[:, self.shape.slots_of(listed).start]
            parts += (
                values[:, done : slots.start],
                attention(table, candidates, ids[:, slots], values[:, slots]),
            )
            done = slots.stop
        return Lookup(ids, torch.cat([*parts, values[:, done:]], 1))

    def named_tables(self) -> dict[str, EmbeddingTable]:
        return {name: table for name, table in self.tables.items() if isinstance(table, EmbeddingTable)}

    def combine(self, pooled: dict[str, Tensor]) -> Tensor:
        """The uncalibrated logit, [rows], from what was read from each table."""
        logit: Tensor = self.bias
        if "linear" in pooled:
            logit = logit + pooled["linear"][:, 0].reshape(-1, *self.shape.heads)
        if "embeddings" in pooled:
            logit = logit + self.interact(pooled["embeddings"])
        return logit

    def uncalibrated(self, ids: Tensor, values: Tensor) -> Tensor:
        lookup = self.lookup(ids, values)
        return self.combine({name: table(lookup) for name, table in self.tables.items()})

    def forward(self, ids: Tensor, values: Tensor) -> Tensor:
        return self.shift + self.scale * self.uncalibrated(ids, values)

    def prunable(self) -> dict[Part, list[Tensor]]:
        """The weights of each part. Every tensor gets a threshold of its own."""
        parts: dict[Part, list[Tensor]] = {}
        for module in self.modules():
            if isinstance(module, Prunable):
                parts.setdefault(module.part, []).extend(module.prunable())
        tables = self.named_tables()
        if "embeddings" in tables:
            parts["F"] = [tables["embeddings"].weight]
        if "linear" in tables:
            parts["L"] = [tables["linear"].weight]
        return parts


class Prunable(nn.Module):
    part: ClassVar[Part]
    trains_sparsely = False
    """Set on D or R once its zeros are final: training then reads and updates only the other weights."""

    def prunable(self) -> list[Tensor]:
        raise NotImplementedError

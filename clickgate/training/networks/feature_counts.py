"""How often each feature occurs in the training rows, and which features get a penalty of their own."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clickgate.features.encoding.encoder import Encoder
from clickgate.models.network import Network
from clickgate.training.networks.ranks import Ranks
from clickgate.training.networks.rows import EncodedRows

_COUNTING_ROWS = 8192
_RAMP_DEVIATION = 0.1


@dataclass(frozen=True)
class FeatureCounts:
    counts: Tensor
    """How often each row of the tables occurs in an epoch."""
    buckets: tuple[slice, ...]
    """The ids of each number's buckets, in rising order."""
    listed: tuple[slice, ...]
    """The ids of each field that a history lists."""

    @classmethod
    @torch.no_grad()
    def of(cls, network: Network, encoder: Encoder, rows: EncodedRows, ranks: Ranks) -> "FeatureCounts":
        device = network.bias.device
        counts = np.zeros(len(next(iter(network.named_tables().values())).weight), np.int64)
        for batch in rows.in_order(_COUNTING_ROWS):
            lookup = network.lookup(batch.ids.to(device), batch.values.to(device))
            np.add.at(counts, lookup.ids.cpu().numpy()[lookup.values.cpu().numpy() != 0], 1)
        total = torch.from_numpy(counts).to(device)
        ranks.sum_in_place([total])
        numeric = np.array([field.kind == "numeric" for field in encoder.fields])
        edges = zip(encoder.missing_ids[numeric] + 1, encoder.offsets[1:][numeric], strict=True)
        return cls(
            counts=total.float(),
            buckets=tuple(slice(int(first), int(end)) for first, end in edges),
            listed=tuple(slice(*encoder.offsets[f : f + 2]) for f in set(encoder.histories.values())),
        )

    def neighbours(self) -> Tensor:
        """Each bucket that has another above it."""
        lower = [bucket for run in self.buckets for bucket in range(run.start, run.stop - 1)]
        return torch.tensor(lower, dtype=torch.int64, device=self.counts.device)

    def start_numbers_in_order(self, embeddings: Tensor) -> None:
        """Start a number's embeddings in order along a random line, so that its pairs learn from step one."""
        for run in self.buckets:
            counts = self.counts[run]
            quantiles = (counts.cumsum(0) - counts / 2) / counts.sum().clamp(min=1)
            direction = torch.randn(embeddings.shape[1]).to(counts.device) * _RAMP_DEVIATION
            embeddings[run] += torch.special.ndtri(quantiles.clamp(0.005, 0.995)).outer(direction)

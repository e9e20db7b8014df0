"""Fits the linear term before the rest: one field after another, each by a Newton step under its own prior.

Stochastic steps under one penalty for all fields either underfit a field that matters or learn the noise of
those that do not. Here the data chooses a penalty for each field.

Backfitting is from Hastie and Tibshirani (1986), "Generalized Additive Models".
"""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from clickgate.config.schema import Kind
from clickgate.features.encoding.encoder import Encoder
from clickgate.models.row_kernels import Floats, Ids, kernel
from clickgate.objectives import by_objective
from clickgate.training.networks.linear.priors import Curve, Doubles, Independent, Prior, Quadratic, Ridge
from clickgate.training.networks.rows import EncodedRows
from clickgate.training.networks.trainer import Trainer

SWEEPS = 12
"""Passes over the fields. It stops early on purpose: at convergence an id's weight crowds out its counts."""
_CHUNK_ROWS = 65_536
_LARGEST_CHANGE = 1.5
"""The most that a weight moves in one sweep. Where clicks are rare, a whole Newton step overshoots."""


def first_priors(encoder: Encoder) -> list[Curve | Independent]:
    return [
        _prior(field.kind, size, bucketed)
        for field, size, bucketed in zip(
            encoder.fields, np.diff(encoder.offsets), encoder.unit_valued, strict=True
        )
    ]


def backfit(
    trainer: Trainer, encoder: Encoder, priors: Sequence[Sequence[Prior]], outputs: Floats, folder: Path
) -> Doubles:
    """Add to the linear terms and the biases what the training rows' present `outputs` leave unexplained.

    Each objective has a prior for every field, or none if its term is to stay as it is. `outputs` are kept up
    to date. Returns the loss's second derivative by each weight.
    """
    network, own_outputs = trainer.network, np.ascontiguousarray(by_objective(outputs))
    weights, curvatures = np.zeros((2, len(priors), encoder.feature_count))
    # BLAS's idle threads would spin against torch's.
    with (
        tempfile.TemporaryFile(dir=folder) as file,
        threadpool_limits(1, "blas"),
        trainer.ranks.progress_bar("Linear term", SWEEPS * len(priors)) as advance,
    ):
        slots = _Slots(file, trainer.rows, encoder)
        for place, own_priors in enumerate(priors):
            fit, bias = _Outputs(trainer, encoder, slots, own_outputs, place), 0.0
            by_field = [np.split(array[place], encoder.offsets[1:-1]) for array in (weights, curvatures)]
            for _ in range(SWEEPS):
                for field, (prior, own, curvature) in enumerate(zip(own_priors, *by_field, strict=False)):
                    loss = fit.quadratic(field)
                    curvature[:] = (
                        loss.curvatures if loss.curvatures.ndim == 1 else loss.curvatures.diagonal()
                    )
                    change = prior.step(loss, own).clip(-_LARGEST_CHANGE, _LARGEST_CHANGE)
                    shift = -(loss.bias_slope + loss.couplings @ change) / loss.bias_curvature
                    shift = float(np.clip(shift, -_LARGEST_CHANGE, _LARGEST_CHANGE))
                    fit.move(field, change, shift)
                    own += change
                    bias += shift
                advance(1)
            network.bias.data.view(-1)[place] += bias
    by_objective(outputs)[:] = own_outputs
    table = network.named_tables()["linear"].weight
    table.data[: encoder.feature_count] += torch.from_numpy(weights.T).to(table)
    return np.ascontiguousarray(curvatures.T).reshape(-1, *network.shape.heads)


def _prior(kind: Kind, size: int, bucketed: bool) -> Curve | Independent:
    if kind == "vector":
        return Ridge(size)
    return Curve(size) if kind == "numeric" and bucketed else Independent()


class _Slots:
    """A second copy of the rows on disk, slot by slot, so that a field is read without the others."""

    def __init__(self, file: IO[bytes], rows: EncodedRows, encoder: Encoder) -> None:
        self._file, self._rows = file, len(rows)
        self._is_unit = encoder.unit_valued[encoder.slot_fields]
        self.fields = {s: f for s, f in enumerate(encoder.slot_fields.tolist()) if f not in encoder.histories}
        """The field of each slot that has linear weights, which a history has not."""
        self._starts = np.concatenate([[0], np.cumsum(np.where(self._is_unit, 1, 2))]) * len(rows)
        self._ones = np.ones(_CHUNK_ROWS, np.float32)
        first_ids = torch.from_numpy(encoder.offsets[encoder.slot_fields]).int()
        for index, batch in enumerate(rows.in_order(_CHUNK_ROWS)):
            by_slot = (batch.ids - first_ids).T.contiguous()
            for slot in self.fields:
                self._seek(slot, index * _CHUNK_ROWS).write(by_slot[slot].numpy().tobytes())
                if not self._is_unit[slot]:
                    values = batch.values[:, slot].numpy().tobytes()
                    self._seek(slot, len(rows) + index * _CHUNK_ROWS).write(values)

    def read(self, slot: int, part: slice) -> tuple[Ids, Floats]:
        """One slot's ids and values. The ids count from their field's first."""
        count = part.stop - part.start
        ids = np.frombuffer(self._seek(slot, part.start).read(4 * count), np.int32)
        if self._is_unit[slot]:
            return ids, self._ones[:count]
        return ids, np.frombuffer(
            self._seek(slot, self._rows + part.start).read(4 * count), np.float32
        ).copy()

    def _seek(self, slot: int, place: int) -> IO[bytes]:
        self._file.seek(4 * (self._starts[slot] + place))
        return self._file


class _Outputs:
    """Keeps this rank's outputs for one objective in step with its weights."""

    def __init__(
        self, trainer: Trainer, encoder: Encoder, slots: _Slots, outputs: Floats, place: int
    ) -> None:
        """`outputs` are [objectives, rows]. Those of the objectives before `place` are final."""
        self._trainer, self._encoder, self._slots, self._outputs = trainer, encoder, slots, outputs[place]
        rows, self._loss = trainer.rows, trainer.losses[place]
        self._targets = np.ascontiguousarray(by_objective(rows.targets)[place])
        self._exposures: Tensor | None = None
        if rows.maturity is not None:
            own, targets, maturity = map(torch.from_numpy, (outputs, rows.targets, rows.maturity))
            exposures = trainer.losses.exposure(place, own.unbind(), targets, maturity, rows.parents)
            self._exposures = None if exposures.min() == 1 else exposures.contiguous()

    def quadratic(self, field: int) -> Quadratic:
        """The loss as a quadratic in this field's weights, summed over the rows of all ranks."""
        trainer, slots = self._trainer, self._slots_of(field)
        size, is_vector = np.diff(self._encoder.offsets)[field], self._encoder.fields[field].kind == "vector"
        sums, totals = np.zeros((size, 3 + size * is_vector)), np.zeros(3)
        for part in self._parts():
            outputs, targets, weights = (
                torch.from_numpy(array[part])
                for array in (self._outputs, self._targets, trainer.rows.weights)
            )
            derivatives = self._loss.derivatives(
                outputs, targets, None if self._exposures is None else self._exposures[part]
            )
            slopes, curvatures = (derivative.mul_(weights).numpy() for derivative in derivatives)
            totals += slopes.sum(), curvatures.sum(), slopes @ slopes
            for slot in slots:
                _sum_by_feature(*self._slots.read(slot, part), slopes, curvatures, len(slots) > 1, sums)
            if is_vector:
                numbers = self._numbers(slots, part, size)
                sums[:, 3:] += (numbers * curvatures) @ numbers.T
        both = [torch.from_numpy(array).to(trainer.network.bias.device) for array in (sums, totals)]
        trainer.ranks.sum_in_place(both)
        sums, (slope, curvature, squares) = both[0].cpu().numpy(), both[1].tolist()
        curvature += 1  # keeps the bias finite for rows without a click
        own = sums[:, 3:] if is_vector else sums[:, 1]
        return Quadratic(sums[:, 0], own, sums[:, 2], slope, curvature, (squares + 1) / curvature)

    def move(self, field: int, change: Doubles, shift: float) -> None:
        self._outputs += shift
        single = change.astype(np.float32)
        for slot in self._slots_of(field):
            for part in self._parts():
                _add(*self._slots.read(slot, part), single, self._outputs[part])

    def _numbers(self, slots: list[int], part: slice, size: int) -> Floats:
        """The value of each of a field's features in each row: [features, rows]."""
        numbers = np.zeros((size, part.stop - part.start), np.float32)
        for slot in slots:
            ids, values = self._slots.read(slot, part)
            numbers[ids, np.arange(len(ids))] += values
        return numbers

    def _slots_of(self, field: int) -> list[int]:
        return [slot for slot, owner in self._slots.fields.items() if owner == field]

    def _parts(self) -> Iterator[slice]:
        rows = len(self._outputs)
        return (slice(first, min(first + _CHUNK_ROWS, rows)) for first in range(0, rows, _CHUNK_ROWS))


@kernel
def _sum_by_feature(
    ids: Ids, values: Floats, slopes: Floats, curvatures: Floats, shared: bool, sums: Doubles
) -> None:
    """`shared`: the field is multi-valued. Each value takes the cell's whole curvature, a safe bound."""
    for row in range(len(ids)):
        feature, coupling = np.uint32(ids[row]), curvatures[row] * values[row]
        sums[feature, 0] += slopes[row] * values[row]
        sums[feature, 1] += coupling if shared else coupling * values[row]
        sums[feature, 2] += coupling


@kernel
def _add(ids: Ids, values: Floats, change: Floats, outputs: Floats) -> None:
    for row in range(len(ids)):
        outputs[row] += values[row] * change[np.uint32(ids[row])]

"""A factorization machine that learns by FTRL-Proximal, frame after frame.

The update is from McMahan et al. (2013), "Ad Click Prediction: a View from the Trenches". Ta (2015),
"Factorization Machines with Follow-The-Regularized-Leader for CTR Prediction in Display Advertising", applies
it to embeddings. `kernel.py` has the equations.
"""

import tempfile
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import logit

from clickgate.config.ftrl import Ftrl, Hashing
from clickgate.config.schema import WEIGHT, Schema
from clickgate.errors import ClickgateError
from clickgate.features.encoding.hashing import Hasher, suited_to
from clickgate.models import upgrades
from clickgate.models.ftrl import kernel as native
from clickgate.objectives import Objective, having_learned, objectives_of
from clickgate.runtime.native.memory import aligned_zeros
from clickgate.runtime.threads import in_parallel
from clickgate.scoring.file import Tensors, pack, require, unpack
from clickgate.scoring.hashed import HashedWeights, lane_masks, write_hashed
from clickgate.scoring.level import Level
from clickgate.scoring.model import CompiledModel, load

_LEVEL_ROWS = 100_000
_CHUNK_ROWS = 2_048
"""Hashed at a time, so that keys are learned from while they are still in the cache."""


class FactorizationMachine:
    def __init__(self, schema: Schema, settings: Ftrl, seed: int = 0) -> None:
        self.schema, self._settings = schema, settings
        self._hash_by(settings.hashing)
        self._machine = _empty_machine(schema, settings, seed)
        self._numbers, self._count = np.zeros(2**settings.hashing.bits, np.uint32), 0
        self._numbering = threading.Lock()
        self._age = 0.0
        """How much it has learned, counted in the epochs by which it forgets."""
        self._target = np.array([0.0, 0.0 if self._machine.regression else 1.0])
        """The centre and spread that standardise a regression's targets. The first rows set them."""
        self._exported: CompiledModel | None = None
        self._level, self._shift = Level.unknown(), 0.0
        """What is known of the level of `_exported`, the last export that was levelled, and its shift."""

    @property
    def objective(self) -> Objective:
        return objectives_of(self.schema).main

    def learn(self, frame: pl.DataFrame) -> NDArray[np.float64]:
        """Learn from the rows in order. Returns each row's score from just before it was first learned."""
        settings, labels = self._settings, frame[self.objective.column]
        targets, weights = self._targets(labels.to_numpy()), frame[WEIGHT].to_numpy().astype(np.float32)
        if self.schema.never_negative and (labels < 0).any():
            self.schema = having_learned(self.schema, [-1])
        self._start_at_base_rate(targets, weights)
        if not self._count:
            self._hash_by(suited_to(frame, self.schema.fields, settings.hashing))
        pace = native.EPOCHS_A_HALF_LIFE / settings.half_life if settings.half_life else 0.0
        epochs = (self._age + pace * np.arange(frame.height)).astype(np.int32)
        self._age += pace * frame.height
        chunk = _CHUNK_ROWS + -_CHUNK_ROWS % settings.batch_rows

        def learn_chunk(first: int, is_first_pass: bool) -> NDArray[np.float32]:
            part, hashed = slice(first, first + chunk), self._hasher.hash(frame.slice(first, chunk))
            starts, keys, values, field_starts = hashed
            rows = native.Examples(
                starts,
                field_starts,
                self._features(keys),
                values,
                targets[part],
                weights[part],
                epochs[part],
                is_first_pass,
            )
            logits = np.empty(len(starts) - 1, np.float32)
            native.learn(self._machine, rows, settings.batch_rows, self._scratch(starts), logits)
            return logits

        firsts = range(0, frame.height, chunk)
        first_pass = in_parallel(lambda first: learn_chunk(first, True), firsts, settings.threads)
        logits = np.concatenate([[], *first_pass])
        for _ in range(settings.passes - 1):
            list(in_parallel(lambda first: learn_chunk(first, False), firsts, settings.threads))
        centre, spread = self._target
        return self.objective.task.scores(centre + spread * logits)

    def weights(self) -> HashedWeights:
        slots = np.flatnonzero(self._numbers)
        rows = np.empty((len(slots), self._machine.width), np.float32)
        bias = native.export(self._machine, self._numbers[slots] - 1, int(self._age), rows)
        if not (np.isfinite(rows).all() and np.isfinite(bias)):
            raise ClickgateError("FTRL's weights overflowed. Scale sparse values down, or lower its alphas.")
        centre, spread = self._target
        roots = self._machine.cells[self._numbers[slots] - 1, 2 * self._machine.width - 1]
        unknown = self._machine.unknown[:, 0].copy()
        return HashedWeights(centre + spread * bias, spread, slots, rows, unknown, roots**2)

    def write(self, path: Path, shift: float) -> None:
        """Write the compiled model, with `shift` added to its outputs. It holds only the non-zero weights."""
        weights = self.weights()
        write_hashed(path, self.schema, self.hashing, replace(weights, offset=weights.offset + shift))

    def export(self, path: Path, newest: pl.DataFrame | None = None) -> None:
        """Write the compiled model. With `newest`, the rows learned since the last export, it is levelled.

        The learner's level wanders with its last few hundred rows, and a frozen copy would keep that error.
        So it gets the mean score of the export before it, corrected by what the new rows say of that one.
        """
        self.write(path, 0.0)
        if newest is None:
            return
        model, rows = load(path), newest.tail(_LEVEL_ROWS)
        before, weights = self._exported or model, rows[WEIGHT].cast(pl.Float64).to_numpy()
        level = self._level.after(self.objective, self.schema.columns.user, [rows], before.outputs)
        wanted = model.task.scores(before.outputs(rows) + level.offset)
        found = model.task.level_error(wanted, model.outputs(rows), weights / (weights.mean() or 1))
        self._level, self._shift = level.applied(), found.value
        self.write(path, self._shift)
        self._exported = load(path)

    def move_unknown_weights(self, changes: Mapping[str, float]) -> None:
        """Add to the outputs of rows that hold an unknown value, by field."""
        self._machine.unknown[:, 0] += [
            changes.get(field.name, 0) / (self._target[1] or 1) for field in self.schema.fields
        ]

    def state(self) -> Tensors:
        """All that `restore` needs in order to go on, bit for bit."""
        return {
            "slots": self._machine.slots[: self._count].copy(),
            "cells": self._machine.cells[: self._count].copy(),
            "bias": self._machine.bias.copy(),
            "unknown": self._machine.unknown.copy(),
            "target": self._target.copy(),
            "age": np.array([self._age]),
            "hashing": np.frombuffer(self.hashing.model_dump_json().encode(), np.uint8),
            "level": self._level.filters.copy(),
            "shift": np.array([self._shift]),
        }

    def as_file(self) -> bytes:
        """Its state, with the schema and the settings that give that its meaning."""
        texts = {
            "schema": self.schema.model_dump_json(),
            "settings": self._settings.model_dump_json(exclude={"threads"}),
        }
        return pack(
            dict(self.state())
            | {name: np.frombuffer(text.encode(), np.uint8) for name, text in texts.items()}
        )

    @classmethod
    def from_file(cls, content: bytes, threads: int, seed: int) -> Self:
        state = unpack(content)
        settings = Ftrl.model_validate_json(state.pop("settings").tobytes()).model_copy(
            update={"threads": threads}
        )
        machine = cls(Schema.model_validate_json(state.pop("schema").tobytes()), settings, seed)
        machine.restore(state)
        return machine

    def restore(self, state: Tensors) -> None:
        state = upgrades.ftrl_state(state, self.state())
        require(state["cells"].shape == (len(state["slots"]), self._machine.cells.shape[1]), "the state")
        self._count = count = len(state["slots"])
        self._machine.slots[:count], self._machine.cells[:count] = state["slots"], state["cells"]
        self._numbers[state["slots"]] = np.arange(1, count + 1)
        self._machine.bias[:], self._target[:] = state["bias"], state["target"]
        self._machine.unknown[:] = state["unknown"]
        self._age = float(state["age"][0])
        self._hash_by(Hashing.model_validate_json(state["hashing"].tobytes()))
        if state["level"].size:
            self._level, self._shift = Level(state["level"].copy()), float(state["shift"][0])
            with tempfile.TemporaryDirectory(prefix="clickgate-ftrl-") as folder:
                self.write(Path(folder, "model"), self._shift)
                self._exported = load(Path(folder, "model"))

    def _hash_by(self, hashing: Hashing) -> None:
        self.hashing, self._hasher = hashing, Hasher(self.schema.fields, hashing)

    def _start_at_base_rate(self, targets: NDArray[np.float32], weights: NDArray[np.float32]) -> None:
        """Start the bias at the click rate. Otherwise known values share it, and unseen ones stand out."""
        machine = self._machine
        if not machine.regression and not machine.bias[1] and weights.any():
            rate = np.average(targets, weights=weights.astype(np.float64))
            machine.bias[0] = (
                -logit((rate * len(targets) + 0.5) / (len(targets) + 1)) * machine.beta / machine.alpha
            )

    def _features(self, keys: NDArray[np.uint64]) -> NDArray[np.uint32]:
        features, shift = np.empty(len(keys), np.uint32), np.uint64(64 - self._settings.hashing.bits)
        with self._numbering:
            self._count = native.number_features(
                keys, shift, self._numbers, self._machine.slots, self._count, features
            )
        return features

    def _targets(self, labels: NDArray[np.float32]) -> NDArray[np.float32]:
        if not self._machine.regression:
            return (labels > 0).astype(np.float32)  # Labels of -1 and 1 give the same model as 0 and 1.
        if not self._target[1] and len(labels):
            centre = labels.mean(dtype=np.float64)
            self._target[:] = centre, labels.std(dtype=np.float64) or max(abs(centre), 1)
        return ((labels - self._target[0]) / self._target[1]).astype(np.float32)

    def _scratch(self, starts: NDArray[np.int64]) -> native.Scratch:
        lanes, batch_rows, entries = self._machine.rates.shape[1], self._settings.batch_rows, 0
        if batch_rows > 1:
            largest_batch = np.diff(starts[::batch_rows], append=starts[-1]).max()
            entries = 1 << int(1.5 * min(largest_batch, len(self._machine.cells))).bit_length()
        return native.Scratch(
            sums=aligned_zeros(lanes),
            weights=aligned_zeros(int(np.diff(starts).max()) * lanes),
            unknowns=np.zeros(len(self._machine.unknown)),
            pending_cells=np.full(entries, -1),
            pending=aligned_zeros(entries * lanes),
        )


def _empty_machine(schema: Schema, settings: Ftrl, seed: int) -> native.Machine:
    width, masks = settings.embedding_size + 1, lane_masks(settings.embedding_size)
    embedding, linear = (
        np.array([[1 / rates.alpha], [rates.l2 + rates.beta / rates.alpha], [rates.l1]])
        for rates in (settings.embeddings, settings.linear)
    )
    rates = aligned_zeros(5 * masks.shape[1]).reshape(5, -1)
    rates[: native.IS_EMBEDDING], rates[native.IS_EMBEDDING :] = np.where(masks[0], embedding, linear), masks
    # The system gives these arrays memory only as far as they are filled.
    return native.Machine(
        cells=aligned_zeros(2**settings.hashing.bits * (2 * width + 2)).reshape(-1, 2 * width + 2),
        bias=np.zeros(3),
        unknown=np.zeros((len(schema.fields), 2)),
        category_fields=np.flatnonzero([field.kind in ("categorical", "multi") for field in schema.fields]),
        width=width,
        slots=np.zeros(2**settings.hashing.bits, np.uint32),
        rates=rates,
        alpha=settings.linear.alpha,
        beta=settings.linear.beta,
        min_count=settings.embeddings.count_to_start,
        start=settings.embeddings.start,
        seed=np.uint64(seed % 2**64),
        regression=not objectives_of(schema).main.task.predicts_clicks,
    )

"""The kernel against a slow reference that follows the equations, one coordinate at a time."""

import itertools
import math
from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest

from clickgate.config.ftrl import Ftrl
from clickgate.config.schema import LABEL, WEIGHT, Columns, Schema
from clickgate.features.encoding.hashing import Hasher, suited_to
from clickgate.ingestion.values.cells import TYPES
from clickgate.models.ftrl.machine import FactorizationMachine
from clickgate.scoring.model import load

COLUMNS = Columns(label="y", numeric=("n",), categorical=("a", "b"), multi=("m",), sparse=("s",))
BASE = {
    "embedding_size": 3,
    "hashing": {"bits": 16, "crosses": [["a", "b"]]},
    "linear": {"alpha": 0.2, "beta": 0.7, "l1": 0.3, "l2": 0.5},
    "embeddings": {"alpha": 0.05, "beta": 1.3, "l1": 0.02, "l2": 0.2, "min_count": 3, "start": 0.1},
}


def rows(count, task):
    random = np.random.default_rng(1)
    a, b = random.integers(4, size=count), random.zipf(1.5, count) % 30
    labels = (a + b) % 2 == (random.random(count) < 0.9)
    return pl.DataFrame(
        {
            "n": pl.Series(np.where(a == 0, np.nan, random.normal(2, 3, count))).fill_nan(None),
            "a": a.astype(str),
            "b": b.astype(str),
            "m": pl.Series(
                [random.permutation(list("pqrs"))[: i % 3].tolist() for i in range(count)],
                dtype=TYPES["multi"],
            ),
            "s": pl.Series(
                [[{"name": f"f{i % 5}", "value": random.normal()}][: i % 4] for i in range(count)],
                dtype=TYPES["sparse"],
            ),
            LABEL: (labels if task == "binary" else 50 + 20 * labels + a).astype(np.float32),
            WEIGHT: random.choice([0.5, 1, 2], count).astype(np.float32),
        }
    )


def random_start(slot, d, settings):
    """SplitMix64 of the coordinate's number, as a uniform weight."""
    bits = (slot * (settings.embedding_size + 1) + d) * 0x9E3779B97F4A7C15 % 2**64
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ bits >> shift) * multiplier % 2**64
    return ((bits >> 40) / 2**23 - 1) * math.sqrt(3) * settings.embeddings.start


class Reference:
    """Coordinates are "bias", (slot, "linear") and (slot, d). Gradients are averaged over a batch."""

    def __init__(self, settings, task, labels, weights):
        self.settings, self.task = settings, task
        self.z, self.n, self.seen = defaultdict(float), defaultdict(float), Counter()
        self.unknown, self.unknown_n = defaultdict(float), defaultdict(float)
        if task == "binary":
            clicks = np.average(labels > 0, weights=weights) * len(labels)
            alpha, beta, _, _ = self.rates("bias")
            self.z["bias"] = -math.log((clicks + 0.5) / (len(labels) - clicks + 0.5)) * beta / alpha

    def rates(self, key):
        rates = self.settings.linear if key == "bias" or key[1] == "linear" else self.settings.embeddings
        size, penalised = self.settings.batch_rows, key != "bias"
        return rates.alpha, rates.beta / size, penalised * rates.l1 / size, penalised * rates.l2 / size

    def w(self, key):
        (alpha, beta, l1, l2), z = self.rates(key), self.z[key]
        return 0 if abs(z) <= l1 else -(z - math.copysign(l1, z)) / (l2 + (beta + self.n[key] ** 0.5) / alpha)

    def meet(self, features):
        for slot, _ in features:
            self.seen[slot] += 1
            if self.seen[slot] == self.settings.embeddings.min_count:
                for d in range(self.settings.embedding_size):
                    (alpha, beta, l1, l2), w = self.rates((slot, d)), random_start(slot, d, self.settings)
                    self.z[slot, d] = -w * (l2 + beta / alpha) - math.copysign(l1, w)

    def unknowns(self, categories):
        lanes = ["linear", *range(self.settings.embedding_size)]
        return Counter(field for field, i in categories if not any(self.w((i, lane)) for lane in lanes))

    def step_unknown(self, categories, factor):
        for field, count in self.unknowns(categories).items():
            self.unknown_n[field] += (factor * count) ** 2
            self.unknown[field] -= 0.3 * factor * count / (20 + self.unknown_n[field] ** 0.5)

    def logit(self, features, categories):
        logit = self.w("bias") + sum(self.w((i, "linear")) * x for i, x in features)
        logit += sum(self.unknown[field] * count for field, count in self.unknowns(categories).items())
        for (i, x), (j, y) in itertools.combinations(features, 2):
            logit += x * y * sum(self.w((i, d)) * self.w((j, d)) for d in range(self.settings.embedding_size))
        return logit

    def gradients(self, features):
        yield "bias", 1
        for i, x in features:
            yield (i, "linear"), x
            if self.seen[i] >= self.settings.embeddings.min_count:
                for d in range(self.settings.embedding_size):
                    yield (i, d), x * (sum(self.w((j, d)) * y for j, y in features) - self.w((i, d)) * x)

    def factor(self, f, y):
        if self.task == "regression":
            return 2 * (f - y)
        return y * (sigmoid(y * f) - 1) if y < 0 else sigmoid(f) - y

    def learn(self, batch, is_first_pass):
        averaged, logits = defaultdict(float), []
        for features, categories, y, weight in batch:
            if is_first_pass:
                self.meet(features)
            logits.append(self.logit(features, categories))
            self.step_unknown(categories, weight * self.factor(logits[-1], y))
            for key, gradient in self.gradients(features):
                averaged[key] += weight * self.factor(logits[-1], y) * gradient / self.settings.batch_rows
        for key, g in averaged.items():
            n = self.n[key]
            self.z[key] += g - self.w(key) * (math.sqrt(n + g * g) - math.sqrt(n)) / self.rates(key)[0]
            self.n[key] += g * g
        return logits

    def forget(self):
        """One sixteenth of a half-life."""
        for key in self.z:
            self.z[key] *= 2 ** (-1 / 32)
            self.n[key] *= 2 ** (-1 / 16)
        for field in self.unknown_n:
            self.unknown_n[field] *= 2 ** (-1 / 16)


def sigmoid(f):
    return 1 / (1 + np.exp(-f))


def examples(frame, schema, settings, labels):
    starts, keys, values, field_starts = Hasher(
        schema.fields, suited_to(frame, schema.fields, settings.hashing)
    ).hash(frame)
    pairs = list(zip((keys >> np.uint64(64 - settings.hashing.bits)).tolist(), values.tolist(), strict=True))
    features = [pairs[start:stop] for start, stop in itertools.pairwise(starts)]
    fields = [i for i, field in enumerate(schema.fields) if field.kind in ("categorical", "multi")]
    categories = [
        [(field, slot) for field in fields for slot, _ in row[edges[field] : edges[field + 1]]]
        for row, edges in zip(features, field_starts, strict=True)
    ]
    return list(zip(features, categories, labels.tolist(), frame[WEIGHT], strict=True))


CASES = {
    "per row": ("binary", {}),
    "labels of -1 and 1": ("binary", {}),
    "regression": ("regression", {"linear": {"alpha": 0.03}}),
    "logistic regression": ("binary", {"embedding_size": 0}),
    "embeddings of several vectors": ("binary", {"embedding_size": 17}),
    "several passes": ("binary", {"passes": 2}),
    "averaged batches with several passes": ("binary", {"batch_rows": 16, "passes": 3}),
    "forgetting": ("binary", {"half_life": 128}),
}


@pytest.mark.parametrize("case", CASES)
def test_kernel_agrees_with_the_equations(tmp_path, case):
    task, changes = CASES[case]
    schema, settings = Schema(task=task, columns=COLUMNS), Ftrl(**BASE | changes)
    frame = rows(203, task)
    if case == "labels of -1 and 1":
        frame = frame.with_columns(pl.col(LABEL) * 2 - 1)
    labels = frame[LABEL].to_numpy().astype(float)
    centre, spread = (labels.mean(), labels.std()) if task == "regression" else (0, 1)
    link = sigmoid if task == "binary" else lambda f: centre + spread * f

    reference, progressive = Reference(settings, task, labels, frame[WEIGHT]), []
    data = examples(frame, schema, settings, (labels - centre) / spread)
    for turn, first in itertools.product(range(settings.passes), range(0, len(data), settings.batch_rows)):
        if settings.half_life and first and first % (settings.half_life // 16) == 0:
            reference.forget()
        progressive += reference.learn(data[first : first + settings.batch_rows], turn == 0)

    machine = FactorizationMachine(schema, settings)
    np.testing.assert_allclose(machine.learn(frame), link(np.array(progressive[: len(data)])), rtol=2e-5)
    machine.export(tmp_path / "model")
    final = link(np.array([reference.logit(*row[:2]) for row in data]))
    np.testing.assert_allclose(load(tmp_path / "model").score(frame), final, rtol=2e-5)
    non_zero = sum(reference.w(key) != 0 for key in list(reference.z) if key != "bias")
    assert np.count_nonzero(machine.weights().rows) == non_zero < len(reference.z) - 1

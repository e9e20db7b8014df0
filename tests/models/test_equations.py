"""Each family against its equation, written as plain loops."""

from itertools import combinations

import numpy as np
import pytest
import torch

from clickgate.models.families import FAMILIES, poly2
from clickgate.models.mlp import Mlp
from clickgate.models.network import Shape
from clickgate.models.parts import FieldPairs

OFFSETS, SLOT_FIELDS, SIZE = (0, 4, 9, 12, 18), (0, 1, 1, 1, 2, 3), 3
PAIRS = list(combinations(range(4), 2))


def random_network(family, objectives=1):
    shape = Shape(
        family=family,
        offsets=OFFSETS,
        slot_fields=SLOT_FIELDS,
        embedding_size=SIZE,
        hidden=(7, 6),
        cin=(3, 2),
        cross_layers=2,
        linear=True,
        objectives=objectives,
    )
    torch.manual_seed(0)
    network = FAMILIES[family](shape).eval()
    for weight in network.parameters():
        weight.data.normal_(0, 0.5)
    return network


def last_layer(w, name, state):
    for layer in range(2):
        state = np.maximum(w[f"{name}.weights.{layer}"] @ state + w[f"{name}.biases.{layer}"], 0)
    return state


def mlp(w, state):
    return w["mlp.output"] @ last_layer(w, "mlp", state)


def matrix_cross(w, first):
    state = first
    for layer, bias in enumerate(w["cross.biases"]):
        state = first * (w[f"cross.weights.{layer}"] @ state + bias) + state
    return w["cross.output"] @ state


def finalmlp(w, e):
    gates = 2 / (1 + np.exp(-w["gates"]))
    one, other = (
        last_layer(w, name, e.flatten() * gate) for name, gate in zip(("first", "second"), gates, strict=True)
    )
    heads = zip(np.split(one, len(w["fusion"])), w["fusion"], np.split(other, len(w["fusion"])), strict=True)
    return w["first.output"] @ one + w["second.output"] @ other + sum(a @ form @ b for a, form, b in heads)


def fm(w, e):
    return w.get("pairs.shares", 1) * sum(e[i] @ e[j] for i, j in PAIRS)


def fwfm(w, e):
    own = sum(e[i] @ w["pairs.field_linear"][i] for i in range(4))
    return own + sum(e[i] @ e[j] * r for (i, j), r in zip(PAIRS, w["pairs.strengths"], strict=True))


def cross(w, first):
    state = first
    for weight, bias in zip(w["cross.weights"], w["cross.biases"], strict=True):
        state = np.outer(first, state) @ weight + bias + state
    return w["cross.output"] @ state


def cin(w, e):
    state, pooled = e, []
    for layer in range(2):
        filters = w[f"cin.weights.{layer}"].reshape(-1, len(state), 4)
        state = [sum(f[i, j] * state[i] * e[j] for i in range(len(state)) for j in range(4)) for f in filters]
        pooled += [vector.sum() for vector in state]
    return w["cin.output"] @ pooled


def mmoe(w, e):
    odds = np.exp(w["gates"] @ e.flatten())
    experts = [w[f"experts.{n}.output"] @ last_layer(w, f"experts.{n}", e.flatten()) for n in range(4)]
    return fwfm(w, e) + odds @ experts / odds.sum()


BEYOND_LINEAR = {
    "lr": lambda w, e: 0,
    "poly2": lambda w, e: 0,
    "fm": fm,
    "fwfm": fwfm,
    "deepfm": lambda w, e: fm(w, e) + mlp(w, e.flatten()),
    "deepfwfm": lambda w, e: fwfm(w, e) + mlp(w, e.flatten()),
    "nfm": lambda w, e: mlp(w, sum(e[i] * e[j] for i, j in PAIRS)),
    "dcn": lambda w, e: cross(w, e.flatten()) + mlp(w, e.flatten()),
    "dcnv2": lambda w, e: matrix_cross(w, e.flatten()) + mlp(w, e.flatten()),
    "finalmlp": finalmlp,
    "mmoe": mmoe,
    "xdeepfm": lambda w, e: cin(w, e) + mlp(w, e.flatten()),
}


def brute_force(family, w, ids, values):
    slots = list(zip(SLOT_FIELDS, ids.tolist(), values, strict=True))
    linear, e = w["tables.linear.weight"][:, 0], np.zeros((4, SIZE))
    logit = w["bias"] + sum(x * linear[feature] for _, feature, x in slots)
    if "tables.embeddings.weight" in w:
        for field, feature, x in slots:
            e[field] += x * w["tables.embeddings.weight"][feature]
    if family == "poly2":
        for (f, a, x), (g, b, y) in combinations(slots, 2):
            bucket = (a * poly2._MULTIPLIER + b) % poly2._BUCKETS
            logit += (f != g) * x * y * poly2.PAIR_SCALE * linear[OFFSETS[-1] + bucket]
    return logit + BEYOND_LINEAR[family](w, e)


def own_weights(family, weights, objective):
    """One objective's weights, shaped as those of a network that has no other."""
    single = random_network(family).state_dict()
    own = {
        name: w[objective] if name not in single or w.ndim > single[name].ndim else w
        for name, w in weights.items()
    }
    return own | {"tables.linear.weight": weights["tables.linear.weight"][:, [objective]]}


@pytest.mark.parametrize("objectives", [1, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_computes_its_equation(family, objectives):
    network, random = random_network(family, objectives), np.random.default_rng(0)
    ids = np.stack([random.integers(OFFSETS[f], OFFSETS[f + 1], 20) for f in SLOT_FIELDS], 1).astype(np.int32)
    values = random.choice(np.float32([0, 0.5, 1, 2]), ids.shape)
    weights = {name: value.double().numpy() for name, value in network.state_dict().items()}

    found = network(torch.from_numpy(ids), torch.from_numpy(values)).detach()

    for objective, column in enumerate(found.view(20, objectives).T):
        own = own_weights(family, weights, objective)
        expected = [brute_force(family, own, *row) for row in zip(ids, values, strict=True)]
        np.testing.assert_allclose(column, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("heads", [(), (3,)])
@pytest.mark.parametrize("rows", [1, 77, 300])
def test_the_pairs_kernel_gives_autograds_outputs_and_gradients(rows, heads):
    torch.manual_seed(0)
    pairs, inputs, slopes = (
        FieldPairs(7, 5, heads),
        torch.randn(rows, 7, 5, requires_grad=True),
        torch.randn(rows, *heads),
    )
    pairs.field_linear.data.normal_()
    pairs.strengths.data[..., ::3] = 0  # a pruned pair may grow back
    results = []
    for pairs.training in (False, True):
        outputs = pairs(inputs)
        results.append([outputs, *torch.autograd.grad(outputs, [inputs, *pairs.parameters()], slopes)])
    torch.testing.assert_close(results[1], results[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("part", "dropout", "method"),
    [("D", 0, "forward"), ("D", 0.3, "forward"), ("D", 0.3, "last_layer"), ("R", 0, "forward")],
)
@pytest.mark.parametrize("heads", [(), (3,)])
def test_sparse_training_gives_the_dense_outputs_and_gradients(part, dropout, method, heads):
    torch.manual_seed(0)
    network, shape = (
        (Mlp(30, (40, 20), heads=heads), (30,)) if part == "D" else (FieldPairs(15, 4, heads), (15, 4))
    )
    inputs = torch.randn(77, *shape, requires_grad=True)
    for weight in network.parameters():
        weight.data.normal_(0, 0.3)
    for weight in network.prunable():
        weight.data *= torch.rand_like(weight) < 0.1
    leaves, network.dropout, results = [inputs, *network.parameters()], dropout, []
    for network.trains_sparsely in (False, True):
        torch.manual_seed(1)
        outputs = getattr(network, method)(inputs)
        gradients = torch.autograd.grad(outputs, leaves, torch.randn(outputs.shape), materialize_grads=True)
        results.append([outputs, *(g * (leaf != 0) for g, leaf in zip(gradients, leaves, strict=True))])
    torch.testing.assert_close(results[1], results[0], rtol=1e-4, atol=1e-5)


def test_a_neuron_is_alive_only_on_a_whole_path():
    network = Mlp(2, (3, 3))
    network.weights[0].data = torch.tensor([[1.0, 0], [0, 0], [0, 1]])
    network.weights[1].data = torch.tensor([[1.0, 0, 0], [0, 1, 0], [0, 0, 0]])
    assert [layer.tolist() for layer in network.alive()] == [[True, False, False], [True, False, False]]


def test_dropout_drops_its_share_afresh_and_only_in_training():
    network, inputs = Mlp(1, (2_000,)), torch.ones(50, 1)
    network.weights[0].data.fill_(1)
    network.output.data.fill_(1 / 2_000)
    network.dropout = 0.5
    first, second = network(inputs).detach(), network(inputs).detach()
    assert not torch.equal(first, second)
    assert first.mean() == pytest.approx(1, abs=0.02)
    assert first.std() == pytest.approx(2_000**-0.5, rel=0.4)
    torch.testing.assert_close(network.eval()(inputs), torch.ones(50))

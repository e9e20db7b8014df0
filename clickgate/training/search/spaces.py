"""The settings that `tune` searches for each family, and between which values."""

from functools import reduce
from typing import Any, NamedTuple

from clickgate.config import Config


class Range(NamedTuple):
    """SearchTrial on a logarithmic scale."""

    low: float
    high: float


Space = dict[str, Range | list[Any]]

_EVERY_NETWORK: Space = {"encoding.min_count": [None, 1, 2, 5, 10], "encoding.buckets": [None, 8, 32, 128]}
_LEARNED: Space = {"training.learning_rate": Range(5e-4, 1e-2), "training.regularisation": Range(0.01, 10)}
_EMBEDDED: Space = _LEARNED | {"training.embedding_size": [4, 10, 16, 32]}
_DEEP: Space = _EMBEDDED | {
    "training.hidden": [[64, 64], [200, 200, 200], [400, 400, 400]],
    "training.dropout": [0.0, 0.1, 0.2, 0.4],
}
_NETWORKS: dict[str, Space] = {
    "lr": {},
    "poly2": _LEARNED,
    "fm": _EMBEDDED,
    "fwfm": _EMBEDDED,
    "dcn": _DEEP | {"training.cross_layers": [2, 3, 4]},
    "dcnv2": _DEEP | {"training.cross_layers": [2, 3, 4]},
    "xdeepfm": _DEEP | {"training.cin": [[32, 32], [100, 100, 50]]},
}
_FTRL: Space = {
    "ftrl.embedding_size": [0, 4, 8, 16, 32],
    "ftrl.passes": [1, 2, 4, 8],
    "ftrl.linear.alpha": Range(0.01, 0.5),
    "ftrl.linear.l1": Range(0.001, 3),
    "ftrl.linear.l2": Range(0.01, 30),
    "ftrl.embeddings.alpha": Range(0.005, 0.5),
    "ftrl.embeddings.l1": Range(0.0001, 0.1),
    "ftrl.embeddings.l2": Range(0.01, 30),
    "ftrl.embeddings.start": Range(0.003, 0.2),
}
# These are searched only between their default and what the user has set.
_NETWORK_EITHER = ("training.epochs", "training.patience", "training.batch_size", "encoding.max_categories")
_FTRL_EITHER = (
    "ftrl.batch_rows",
    "ftrl.half_life",
    "ftrl.hashing.bits",
    "ftrl.linear.beta",
    "ftrl.embeddings.beta",
)


def space_of(config: Config) -> Space:
    space = _FTRL if config.serves_online_family else _EVERY_NETWORK | _NETWORKS.get(config.model, _DEEP)
    if all(kind != "numeric" for _, kind in config.log_schema.fields):
        space = {name: values for name, values in space.items() if name != "encoding.buckets"}
    either = {
        name: [default_of(name), value_of(config, name)]
        for name in (_FTRL_EITHER if config.serves_online_family else _NETWORK_EITHER)
    }
    return space | {name: values for name, values in either.items() if values[0] != values[1]}


def value_of(config: Config, name: str) -> Any:
    return reduce(dict.__getitem__, name.split("."), config.model_dump(mode="json"))


def default_of(name: str) -> Any:
    section, *path = name.split(".")
    return reduce(dict.__getitem__, path, Config.model_fields[section].default.model_dump(mode="json"))

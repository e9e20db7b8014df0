"""A trained torch model and its file, which holds all that is needed to score: shape, schema and encoder."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from clickgate.config.pruning import Precision
from clickgate.config.schema import Schema
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError
from clickgate.features.encoding.encoder import Encoder
from clickgate.models.families import FAMILIES
from clickgate.models.network import Network, Shape
from clickgate.objectives import Objective, Objectives, by_objective, objectives_of
from clickgate.scoring.file import section, within
from clickgate.scoring.level import Level
from clickgate.storage.files import whole_file

SCORING_ROWS = 1024
# One key only: safetensors writes several in an order that changes from run to run.
_HEADER_KEY = "clickgate"


class _Header(Frozen):
    format: Literal[1] = 1
    shape: Shape
    log_schema: Schema
    precision: Precision


@dataclass(frozen=True)
class Trained:
    """A network with all that it needs to score rows and to go on learning."""

    network: Network
    schema: Schema
    encoder: Encoder
    precision: Precision = "float32"
    """What the embeddings have been rounded to."""
    evidence: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    """How firmly the rows so far hold each weight of the tables. See `training/networks/evidence.py`."""
    levels: tuple[Level, ...] = ()
    """What the rows so far say about each objective's mean score. Only catching up needs and sets them."""

    @property
    def objectives(self) -> Objectives:
        return objectives_of(self.schema)

    def score(self, frame: pl.DataFrame) -> NDArray[np.float64]:
        """The main objective's probabilities, or values for regression, of a joined and conformed frame."""
        return self.objectives.main.task.scores(by_objective(self.outputs(frame))[0])

    def outputs_for(self, objective: Objective) -> Callable[[pl.DataFrame], NDArray[np.float32]]:
        """`outputs`, for one objective."""
        place = self.objectives.names.index(objective.name)
        return lambda frame: by_objective(self.outputs(frame))[place]

    @torch.no_grad()
    def outputs(self, frame: pl.DataFrame) -> NDArray[np.float32]:
        """What `task.scores` turns into scores: for clicks, the logits. Objectives are columns."""
        encoded = self.encoder.encode(frame)
        ids, values = (torch.tensor(array).split(SCORING_ROWS) for array in (encoded.ids, encoded.values))
        return torch.cat(list(map(self.network.eval(), ids, values))).numpy()

    def save(self, path: Path) -> None:
        header = _Header(shape=self.network.shape, log_schema=self.schema, precision=self.precision)
        state = {name: value.cpu().numpy() for name, value in self.network.state_dict().items()}
        tensors = within("network", state, "/") | within("encoder", self.encoder.to_tensors(), "/")
        tensors |= within("evidence", self.evidence, "/")
        tensors |= {_level_name(place): level.filters for place, level in enumerate(self.levels)}
        with whole_file(path) as scratch:
            save_file(tensors, scratch, {_HEADER_KEY: header.model_dump_json()})


def load(weights_file: Path) -> Trained:
    try:
        with safe_open(weights_file, "numpy") as file:
            header = _Header.model_validate_json((file.metadata() or {}).get(_HEADER_KEY, ""))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, ValidationError) as error:
        raise ClickgateError(
            f"{weights_file} is damaged, or not a weights file that this release reads: {error}"
        ) from None
    network = FAMILIES[header.shape.family](header.shape)
    network.load_state_dict(
        {name: torch.from_numpy(value) for name, value in section("network", tensors, "/").items()}
    )
    encoder = Encoder.from_tensors(header.log_schema.fields, section("encoder", tensors, "/"))
    names = map(_level_name, range(header.shape.objectives))
    levels = tuple(Level(tensors[name]) for name in names if name in tensors)
    return Trained(
        network, header.log_schema, encoder, header.precision, section("evidence", tensors, "/"), levels
    )


def _level_name(place: int) -> str:
    return f"level/{place}" if place else "level"

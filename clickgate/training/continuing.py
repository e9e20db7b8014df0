"""A routine retrain: the champion learns the new rows, and validation says whether that did it good."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from clickgate.config import Config
from clickgate.errors import ClickgateError
from clickgate.objectives import never_negative
from clickgate.runtime.importing import large_imports
from clickgate.storage.manifest import PRUNED_WEIGHTS_FILE, Manifest
from clickgate.training.data.dataset import Dataset
from clickgate.training.validation import Validation, score_validation

logger = logging.getLogger(__name__)

_STANDARD_ERRORS = 2.576
"""A smaller loss is put down to chance, which passes this once in 200 retrains. A full retrain is dear."""


@dataclass(frozen=True)
class Predecessor:
    """A registered version whose weights a training goes on from."""

    name: str
    manifest: Manifest
    read_file: Callable[[str], bytes]
    """Reads one of the version's files. It raises `ClickgateError` if that is missing or damaged."""
    objection: str | None = None
    """Why no training may start from its weights, if that is so."""


def continue_champion(
    champion: Predecessor, dataset: Dataset, config: Config, out: Path
) -> dict[str, float] | None:
    """Write `out/PRUNED_WEIGHTS_FILE` and return its figures, or return None if a full retrain is needed."""
    with large_imports():
        from clickgate.models.weights import load
        from clickgate.training.networks.catch_up import catch_up, levelled, with_late_events

    weights = out / PRUNED_WEIGHTS_FILE
    try:
        if champion.objection:
            raise ClickgateError(champion.objection)
        weights.write_bytes(champion.read_file(PRUNED_WEIGHTS_FILE))
        before = load(weights)
        if never_negative(before.schema) - never_negative(dataset.schema):
            raise ClickgateError(f"there are negative targets, which {champion.name} cannot predict")
        before = levelled(before, dataset)
        corrected = with_late_events(before, champion.manifest.sparsity, dataset, config, out)
        after = catch_up(corrected, champion.manifest.sparsity, dataset, "train", config, out)
    except ClickgateError as error:
        logger.info(f"Retraining in full: {error}")
        return None
    finally:
        weights.unlink(missing_ok=True)
    scores = (score_validation(dataset, model.score) for model in (after, before))
    gain = Validation(dataset, config).gain(*scores)
    if not gain.value >= -max(_STANDARD_ERRORS * gain.error, config.gate.margin / 2):
        logger.info(
            f"Retraining in full: continuing loses {-gain.value:.4f} to {champion.name} on validation rows"
        )
        return None
    after.save(weights)
    return {"gain_over_champion": gain.value, "features": after.encoder.feature_count}

"""A routine retrain: the champion learns the new rows, and validation says whether that did it good."""

import logging
from pathlib import Path

from clickgate.config import Config
from clickgate.errors import ClickgateError
from clickgate.registry import versions
from clickgate.runtime.importing import large_imports
from clickgate.storage.manifest import PRUNED_WEIGHTS_FILE
from clickgate.storage.stores import Storage
from clickgate.training.data.dataset import Dataset
from clickgate.training.validation import Validation, score_validation

logger = logging.getLogger(__name__)

_SURELY = 2.576
"""Standard errors. Chance gives such a loss once in 200 retrains, and a full retrain is dear."""


def continue_champion(
    storage: Storage, champion: versions.Version, dataset: Dataset, config: Config, out: Path
) -> dict[str, float] | None:
    """Write `out/PRUNED_WEIGHTS_FILE` and return facts; or None, where a full retrain must take over."""
    with large_imports():
        from clickgate.models.weights import load
        from clickgate.training.networks.catch_up import catch_up, levelled

    weights = out / PRUNED_WEIGHTS_FILE
    try:
        if versions.has_learned_erased_rows(storage.ledger, champion):  # since this training was planned
            raise ClickgateError(f"{champion.name} learned from rows that have been erased")
        weights.write_bytes(versions.read_file(storage.files, champion, PRUNED_WEIGHTS_FILE))
        before = load(weights)
        if before.schema.never_negative and not dataset.schema.never_negative:
            raise ClickgateError(f"there are negative targets, which {champion.name} cannot predict")
        before = levelled(before, dataset)
        after = catch_up(before, champion.manifest.sparsity, dataset, "train", config, out)
    except ClickgateError as error:
        logger.info(f"Retraining in full: {error}")
        return None
    finally:
        weights.unlink(missing_ok=True)
    scores = (score_validation(dataset, model.score) for model in (after, before))
    gain = Validation(dataset, config).gain(*scores)
    if not gain.value >= -max(_SURELY * gain.error, config.gate.margin / 2):
        logger.info(
            f"Retraining in full: continuing loses {-gain.value:.4f} to {champion.name} on validation rows"
        )
        return None
    after.save(weights)
    return {"gain_over_champion": gain.value, "features": after.encoder.feature_count}

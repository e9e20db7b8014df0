"""Decides what one training reads, and whether it continues the champion or starts from nothing."""

import logging
from datetime import datetime
from typing import NamedTuple

from clickgate.config import Config
from clickgate.config.values import Frozen, format_duration
from clickgate.ingest.stored import corrections
from clickgate.registry import deployments, verdicts, versions
from clickgate.registry.versions import Version
from clickgate.storage import partitions
from clickgate.storage.ledger import Ledger
from clickgate.storage.manifest import Onset
from clickgate.storage.stores import Storage
from clickgate.training.builders import builder_for
from clickgate.training.data.building import count_new_rows
from clickgate.training.data.onset import recorded_onset
from clickgate.training.data.split import Boundaries, choose_boundaries, rows_for_margin, rows_since
from clickgate.training.data.stored_columns import require_usable
from clickgate.training.identity import code_version, fingerprint, model_settings

logger = logging.getLogger(__name__)

_FEWEST_NEW_ROWS = 10
_MOST_GROWTH = 2
"""Once the rows have grown by this factor, the last full retrain's vocabulary and penalties are outgrown."""
_GROWTH_TO_RETRY = 1.25
"""Since a full retrain that did not become the champion."""
_FEW_OLDER_ROWS = 0.1
"""Once the rows before an onset are less than this share of all, how much they count is not asked again."""


class TrainingData(Frozen):
    """Everything about its rows that a training is given."""

    boundaries: Boundaries
    fingerprint: str
    """It leaves the champion out, so that training again after a promotion gives the same version."""
    onsets: tuple[Onset, ...] = ()
    open_onset: datetime | None = None
    """The one of `onsets` whose `older_share` a full retrain chooses."""
    continues: str | None = None
    """The champion, if the training goes on from it."""
    side_removals: int = 0
    """How many partitions of side tables had been removed when this was planned."""
    removals: int = 0
    """How many batches had been removed when this was planned. A further removal voids the training."""
    warnings: tuple[str, ...] = ()


class PlannedRows(NamedTuple):
    """The rows that the next training reads. Experiments read the same ones."""

    boundaries: Boundaries
    onsets: tuple[Onset, ...]
    open_onset: datetime | None
    """The one of `onsets` whose `older_share` a full retrain chooses."""
    has_new_onset: bool
    """Whether the open onset is one that the champion does not know."""


def plan_training(
    storage: Storage, config: Config, since: datetime | None = None, *, full: bool = False
) -> TrainingData:
    """`since` replaces the window and every onset."""
    usual, recorded = (
        choose_boundaries(storage, config, since),
        None if since else recorded_onset(storage.ledger),
    )
    require_usable(storage, config)
    kinds = [partitions.LOG, *map(partitions.side_table, config.entities)]
    paths = sorted(partition.path for kind in kinds for partition in partitions.stored(storage.ledger, kind))
    identity = fingerprint(
        paths, usual.model_dump(mode="json", exclude={"last_partition"}), str(recorded), full
    )

    boundaries, onsets, open_onset, has_new_onset = plan_rows(storage, config, since)
    _mention_a_wasteful_holdout(storage, config, boundaries)

    champion, continues = _champion(storage.ledger), None
    if champion and not (full or since) and _settings_allow_continuing(config):
        reason = (
            "monitoring has reported a change"
            if has_new_onset
            else _reason_for_full(storage, config, champion, boundaries)
        )
        logger.info(f"Retraining in full: {reason}" if reason else f"Continuing from {champion.name}")
        continues = None if reason else champion.name
    return TrainingData(
        boundaries=boundaries,
        fingerprint=identity,
        onsets=onsets,
        open_onset=open_onset,
        continues=continues,
        side_removals=_side_removals(storage.ledger, config),
    )


def plan_rows(storage: Storage, config: Config, since: datetime | None = None) -> PlannedRows:
    """A new onset is open. Otherwise the champion's newest is, unless it kept all rows or few are left."""
    champion, anchor = _champion(storage.ledger), deployments.anchor(storage.ledger, config.gate)
    rivals = filter(None, (champion, versions.get(storage.ledger, anchor) if anchor else None))
    seen = max((rival.manifest.seen_through for rival in rivals), default=None)
    known = champion.manifest.lineage.onsets if champion and not since else ()
    recorded = None if since else recorded_onset(storage.ledger)
    usual = choose_boundaries(storage, config, since, seen_through=seen)
    total = rows_since(storage, usual.train_from)
    options = [
        (known, onset.time)
        for onset in reversed(known)
        if onset.older_share < 1 and rows_since(storage, onset.time) < (1 - _FEW_OLDER_ROWS) * total
    ]
    if recorded and all(onset.time != recorded for onset in known):
        onsets = sorted([*known, Onset(time=recorded, older_share=1)], key=lambda onset: onset.time)
        options.insert(0, (tuple(onsets), recorded))
    for with_it, time in options:
        boundaries = choose_boundaries(storage, config, since, onset=time, seen_through=seen)
        leaves_rows = rows_since(storage, time) > rows_since(storage, boundaries.validation_from)
        if time > boundaries.train_from and leaves_rows:
            return PlannedRows(boundaries, with_it, time, has_new_onset=with_it != known)
    return PlannedRows(usual, known, None, has_new_onset=False)


def _champion(ledger: Ledger) -> Version | None:
    name = deployments.current(ledger).state.champion
    return versions.get(ledger, name) if name else None


def _settings_allow_continuing(config: Config) -> bool:
    settings = config.training
    wanted = settings.catch_up and bool(settings.full_every) and not settings.warm_start
    return wanted and builder_for(config).can_continue


def _reason_for_full(
    storage: Storage, config: Config, champion: Version, boundaries: Boundaries
) -> str | None:
    manifest = versions.whole_manifest(storage.files, champion)
    lineage = manifest.lineage
    if versions.has_learned_erased_rows(storage.ledger, champion):
        return f"{champion.name} learned from rows that have been erased"
    ours = code_version(), model_settings(config)
    if (lineage.code_version, lineage.settings) != ours or lineage.fitted_rows is None:
        return f"{champion.name} was made with other settings or other code"
    if (
        corrections.any_outdated(storage.ledger, lineage.partitions)
        or _side_removals(storage.ledger, config) > lineage.side_removals
    ):
        return f"{champion.name} learned from rows that have been removed or corrected"
    new_rows = count_new_rows(storage, boundaries, manifest)
    if new_rows < _FEWEST_NEW_ROWS:
        return f"there are next to no rows that {champion.name} has not learned"
    alike = [
        version
        for version in versions.every(storage.ledger)
        if (version.manifest.lineage.code_version, version.manifest.lineage.settings) == ours
    ]
    judged = verdicts.latest(storage.ledger, alike[-1].name)
    if (
        alike[-1].manifest.lineage.continued
        and alike[-1] != champion
        and judged
        and judged.verdict.outcome == "fail"
    ):
        return f"the gate refused {alike[-1].name}, which was continued"
    # A full retrain that the gate refused counts too. Otherwise one would be tried, and refused, every time.
    last = [version for version in alike if not version.manifest.lineage.continued][-1]
    age = (
        boundaries.holdout_from - last.manifest.seen_through
        if config.columns.time
        else storage.now() - last.created
    )
    if age >= config.training.full_every:
        return f"the last full retrain, {last.name}, is {format_duration(config.training.full_every)} old"
    origin = champion
    while origin.manifest.lineage.continued and origin.manifest.lineage.started_from:
        origin = versions.get(storage.ledger, origin.manifest.lineage.started_from)
    since_origin, since_last = (
        (lineage.fitted_rows + new_rows) / (full.manifest.lineage.fitted_rows or 1) for full in (origin, last)
    )
    if since_origin >= _MOST_GROWTH and since_last >= _GROWTH_TO_RETRY:
        return f"the rows have doubled since {origin.name}, the champion's last full retrain"
    return None


def _side_removals(ledger: Ledger, config: Config) -> int:
    return sum(len(partitions.removed(ledger, partitions.side_table(name))) for name in config.entities)


def _mention_a_wasteful_holdout(storage: Storage, config: Config, boundaries: Boundaries) -> None:
    if isinstance(config.split.holdout, float):
        held, needed = rows_since(storage, boundaries.holdout_from), rows_for_margin(storage, config)
        if held > 2 * needed:
            logger.info(
                f"split.holdout keeps {held:,} rows from the model, and the gate needs about {needed:,}. "
                "Remove the setting for a fresher model."
            )

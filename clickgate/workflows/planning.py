"""Decides what one training reads, and whether it continues the champion or starts from nothing."""

import logging
from datetime import datetime

from clickgate.config import Config
from clickgate.config.values import format_duration
from clickgate.ingestion.stored import corrections
from clickgate.registry import deployments, marks, verdicts, versions
from clickgate.registry.rivals import current_rivals
from clickgate.registry.versions import Version
from clickgate.storage import partitions
from clickgate.storage.ledger import Ledger
from clickgate.storage.manifest import Onset
from clickgate.storage.stores import Storage
from clickgate.training.builders import builder_for
from clickgate.training.data.building import count_new_rows
from clickgate.training.data.onset import recorded_onset
from clickgate.training.data.planning import PlannedRows, TrainingData
from clickgate.training.data.split import Boundaries, choose_boundaries, rows_since
from clickgate.training.data.stored_columns import require_usable
from clickgate.training.identity import code_version, fingerprint, model_settings

logger = logging.getLogger(__name__)

_FEWEST_NEW_ROWS = 10
_MOST_GROWTH = 1.5
"""Once the rows have grown by this factor, the last full retrain's vocabulary and penalties are outgrown."""
_GROWTH_TO_RETRY = 1.25
"""After a full retrain that did not become the champion, the rows must grow by this factor for another."""
_FEW_OLDER_ROWS = 0.1
"""Once the rows before an onset are less than this share of all, how much they count is not asked again."""


def plan_training(
    storage: Storage, config: Config, since: datetime | None = None, *, full: bool = False
) -> TrainingData:
    """Plan the next training. `since` replaces the window and every onset; `full` starts from nothing."""
    removals, usual = marks.update(storage), choose_boundaries(storage, config, since)
    recorded = None if since else recorded_onset(storage.ledger)
    warnings = require_usable(storage, config)
    kinds = [partitions.LOG, *side_kinds(config)]
    paths = sorted(partition.path for kind in kinds for partition in partitions.stored(storage.ledger, kind))
    identity = fingerprint(
        paths, usual.model_dump(mode="json", exclude={"last_partition"}), str(recorded), full
    )

    boundaries, onsets, open_onset, has_new_onset = plan_rows(storage, config, since)
    champion, continues = deployments.current(storage.ledger).state.champion, None
    if champion and not (full or since) and _settings_allow_continuing(config):
        reason = (
            "monitoring has reported a change"
            if has_new_onset
            else _reason_for_full(storage, config, versions.get(storage.ledger, champion), boundaries)
        )
        logger.info(f"Retraining in full: {reason}" if reason else f"Continuing from {champion}")
        continues = None if reason else champion
    return TrainingData(
        boundaries=boundaries,
        fingerprint=identity,
        onsets=onsets,
        open_onset=open_onset,
        continues=continues,
        side_removals=_side_removals(storage.ledger, config),
        removals=removals,
        warnings=tuple(warnings),
    )


def plan_rows(storage: Storage, config: Config, since: datetime | None = None) -> PlannedRows:
    """Choose the boundaries, and the onset for which a full retrain asks how much the older rows count.

    That is an onset which monitoring has newly recorded. Otherwise it is the champion's newest onset, unless
    the champion kept all the rows before it or few of those are left.
    """
    rivals = current_rivals(storage, config)
    champion, seen = rivals.champion, rivals.seen_through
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


def _settings_allow_continuing(config: Config) -> bool:
    settings = config.training
    wanted = settings.catch_up and bool(settings.full_every) and not settings.warm_start
    return wanted and builder_for(config).can_continue


def _reason_for_full(
    storage: Storage, config: Config, champion: Version, boundaries: Boundaries
) -> str | None:
    """Why the champion must not simply be continued, or None if it may be."""
    manifest = versions.whole_manifest(storage.files, champion)
    lineage = manifest.lineage
    if reason := marks.reason_not_to_start_from(storage.ledger, champion):
        return reason
    ours = code_version(), model_settings(config)
    if (lineage.code_version, lineage.settings) != ours or lineage.fitted_rows is None:
        return f"{champion.name} was made with other settings or other code"
    if (
        corrections.any_outdated(storage.ledger, lineage.partitions)
        or _side_removals(storage.ledger, config) > lineage.side_removals
    ):
        return f"{champion.name} learned from rows that have been removed or corrected"
    new_rows = count_new_rows(storage, config, boundaries, manifest)
    if new_rows < _FEWEST_NEW_ROWS:
        return f"there are next to no rows that {champion.name} has not learned"
    alike = [
        version
        for version in versions.every(storage.ledger)
        if (version.manifest.lineage.code_version, version.manifest.lineage.settings) == ours
    ]
    judged = verdicts.latest(storage.ledger, alike[-1].name)
    if alike[-1].manifest.lineage.continued and alike[-1] != champion and judged and judged.outcome == "fail":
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
        return f"the rows have grown by half since {origin.name}, the champion's last full retrain"
    return None


def _side_removals(ledger: Ledger, config: Config) -> int:
    return sum(len(partitions.removed(ledger, kind)) for kind in side_kinds(config))


def side_kinds(config: Config) -> list[str]:
    """The kinds of partition that are joined to the log's rows as they are read."""
    return [*map(partitions.side_table, config.entities), *map(partitions.events, config.objectives)]

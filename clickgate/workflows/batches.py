"""Looking at stored batches, taking one out, and reading them again under other settings."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.ingestion.files import incoming
from clickgate.ingestion.stored.stored_settings import OtherSettingsError
from clickgate.labels.summary import waiting_by_batch
from clickgate.registry import deployments, marks
from clickgate.runtime.login import login
from clickgate.storage.batches import Removal, newest
from clickgate.storage.partitions import LostFileError
from clickgate.workflows.calling import workflow
from clickgate.workflows.ingesting import BatchSummary
from clickgate.workflows.refreshing import refresh_labels_and_features
from clickgate.workflows.upkeep import redefining, removal, samples
from clickgate.workflows.workspace import Workspace


class ListedBatch(BatchSummary):
    """A batch, with what has happened to it since it was delivered."""

    removals: tuple[Removal, ...]
    """Who removed the batch, why and when, for each time that it was removed."""
    incomplete: bool
    """Whether it repeats rows of a removed batch, and must be delivered again for those to be stored."""
    waiting: int
    """How many of its impressions still wait for their clicks."""


class RemovedBatch(Frozen):
    """A batch that has been removed, and what had already been made from it."""

    batch: str
    source: str
    rows: int
    actor: str
    reason: str
    versions: tuple[str, ...]
    """The versions that learned from it, themselves or through the weights that they started from."""
    judged: tuple[str, ...]
    """The other versions that were judged on it."""
    champion: str | None
    """The champion, if it learned from the batch."""
    learner: bool
    """Whether the FTRL learner has learned the batch."""
    incomplete: tuple[str, ...]
    """The batches that repeat removed rows, and whose files cannot be found."""
    features_wait: str | None
    """Why the features could not be recomputed yet."""
    warnings: tuple[str, ...] = ()
    """Doubts that arose when clicks were joined again."""

    @property
    def summary(self) -> str:
        lines = [f"Removed batch {self.batch}: {self.rows:,} rows of {self.source}."]
        if self.versions:
            lines.append(
                f"Trained on it: {', '.join(self.versions)}. Run `clickgate train` for one that is not."
            )
        else:
            lines.append("No version was trained on it.")
        if self.judged:
            lines.append(f"Judged on it: {', '.join(self.judged)}. Those verdicts no longer count.")
        if self.champion:
            lines.append(f"{self.champion} is the champion, and is still served.")
        if self.learner:
            lines.append("The FTRL learner has learned it, and forgets it at its next update.")
        if self.incomplete:
            names = ", ".join(self.incomplete)
            lines.append(
                f"These batches repeat some of its rows; deliver them again to store those: {names}."
            )
        if self.features_wait:
            lines.append(f"The features still count it, until this is mended: {self.features_wait}")
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self.warnings)])


@workflow
def batches(workspace: Workspace, limit: int | None = None, *, every: bool = False) -> list[ListedBatch]:
    """List the stored batches, newest first. `every` adds the removed and the quarantined ones.

    >>> [batch.kind for batch in clickgate.batches("ads")]
    ['log', 'entity-ad']
    """
    statuses = ("stored", "removed", "quarantined") if every else ("stored",)
    waiting = waiting_by_batch(workspace.storage, workspace.config)
    return [
        ListedBatch(
            **BatchSummary.of(batch).model_dump(),
            removals=batch.removals,
            incomplete=batch.incomplete,
            waiting=waiting[batch.id],
        )
        for batch in newest(workspace.ledger, limit, status=statuses)
    ]


@workflow
def remove(workspace: Workspace, batch: str, *, reason: str, actor: str = "") -> RemovedBatch:
    """Take a stored batch out of everything that is made from now on.

    >>> newest = clickgate.batches("ads")[0]
    >>> clickgate.remove("ads", newest.id, reason="bot traffic").rows
    20000
    """
    if not reason.strip():
        raise InputError("Say why, with --reason: it is kept in the ledger.")
    gone, incomplete = removal.remove(workspace, batch, _removal(workspace, reason, actor))
    _trim_samples(workspace)
    joined, features_wait = None, None
    try:
        joined = refresh_labels_and_features(workspace)
    except (LostFileError, OtherSettingsError) as fault:  # Removing batches is one way out of both.
        features_wait = str(fault)
    new = [
        m for m in marks.every(workspace.ledger) if (m.batch, m.removed) == (gone.id, gone.removals[-1].time)
    ]
    learned, judged = (tuple(m.version for m in new if m.kind == kind) for kind in ("learned", "judged"))
    champion = deployments.current(workspace.ledger).state.champion
    return RemovedBatch(
        batch=gone.id,
        source=gone.source,
        rows=gone.rows + gone.replaced,
        actor=gone.removals[-1].actor,
        reason=gone.removals[-1].reason,
        versions=learned,
        judged=judged,
        champion=champion if champion in learned else None,
        learner=removal.learner_saw(workspace, gone),
        incomplete=tuple(other.id for other in incomplete),
        features_wait=features_wait,
        warnings=tuple(joined.warnings) if joined else (),
    )


@workflow
def redefine(
    workspace: Workspace,
    *files: str | Path,
    stored: bool = False,
    new_deliveries: bool = False,
    drop_missing: bool = False,
) -> redefining.Redefinition:
    """Go on after a change to a setting that decides how logs are read, such as the label or the time zone.

    `new_deliveries` keeps the stored rows, and applies the change to new files only. `stored` reads every
    stored batch again. `files` are then where else to look for their files, and `drop_missing` removes the
    batches whose files are not found.

    >>> clickgate.redefine("ads", new_deliveries=True).read_again
    0
    """
    if stored == new_deliveries or (new_deliveries and (files or drop_missing)):
        raise InputError("Give either --new-deliveries alone, or --stored.")
    if stored:
        return redefine_stored(workspace, files, drop_missing=drop_missing)
    return redefine_new_deliveries(workspace)


@workflow
def redefine_new_deliveries(workspace: Workspace) -> redefining.Redefinition:
    """Keep the stored rows as they are, and read files under today's settings from now on."""
    return redefining.for_new_deliveries(workspace)


@workflow
def redefine_stored(
    workspace: Workspace, files: Sequence[str | Path] = (), *, drop_missing: bool = False
) -> redefining.Redefinition:
    """Read every stored batch again under today's settings. `files` are where else to look for them."""
    drop = _removal(workspace, "it could not be read again under new settings", "") if drop_missing else None
    redefined = redefining.for_stored_rows(
        workspace, incoming.named(workspace.storage, [*map(str, files)]), drop
    )
    marks.update(workspace.storage)
    _trim_samples(workspace)
    joined = refresh_labels_and_features(workspace)
    return replace(redefined, warnings=tuple(joined.warnings)) if joined else redefined


def _trim_samples(workspace: Workspace) -> None:
    """Each version keeps some rows of the log, and removed ones must not stay there."""
    with workspace.ledger.lock("versions"):
        samples.follow_the_log(workspace)


def _removal(workspace: Workspace, reason: str, actor: str) -> Removal:
    return Removal(actor=actor or login(), reason=reason, time=workspace.now())

"""The main job: from raw logs to a champion."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from clickgate.components import local
from clickgate.config.values import Frozen
from clickgate.errors import InputError
from clickgate.registry import deployments
from clickgate.storage import partitions
from clickgate.workflows import ingesting, promoting, training
from clickgate.workflows.calling import workflow
from clickgate.workflows.workspace import Workspace

logger = logging.getLogger(__name__)


class RunResult(Frozen):
    """What the main job stored and trained, and the champion after it."""

    ingested: ingesting.IngestReport
    trained: training.TrainedVersion | None
    """The new version, or None if a file was refused: nothing is trained on a part of what was given."""
    champion: str | None


@workflow
def run(
    workspace: Workspace,
    *files: str | Path,
    clicks: str | Path | Sequence[str | Path] = (),
    model: str | None = None,
) -> RunResult:
    """Ingest, train, prune and gate; then package and promote a version that passes.

    With `clicks`, the `files` are impressions without a label.

    >>> clickgate.run("ads", "later/impressions.csv").champion
    'v2'
    """
    from clickgate.scoring.precompiling import compiling_meanwhile

    training.with_choices(workspace, model)  # refuse a wrong name before storing anything
    kubeflow = workspace.config.kubeflow
    with nullcontext() if kubeflow.host else local.started_early(kubeflow), compiling_meanwhile():
        if click_files := [clicks] if isinstance(clicks, str | Path) else clicks:
            ingested = ingesting.ingest_streams(workspace, files, click_files)
        else:
            ingested = ingesting.ingest(workspace, *files)
        trained = None
        if not (ingested.refused or ingested.unreadable):
            logger.info(ingested.summary)
            if ingested.streams and partitions.last(workspace.ledger, partitions.LOG) is None:
                raise InputError(
                    "No impression has its label yet: each waits until the clicks have passed its "
                    "clicks.wait. Deliver later clicks or, if there are no more, run "
                    "`clickgate ingest --clicks-complete`."
                )
            trained = training.train(workspace, model=model)
    if trained and trained.verdict == "pass":
        promoting.promote(workspace, trained.version, reason="passed the gate in `clickgate run`")
    return RunResult(
        ingested=ingested, trained=trained, champion=deployments.current(workspace.ledger).state.champion
    )

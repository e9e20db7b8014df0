"""The main job: from raw logs to a champion."""

from pathlib import Path

from clickgate.config.values import Frozen
from clickgate.registry import deployments
from clickgate.runtime.progress import say
from clickgate.storage.workspace import Workspace
from clickgate.workflows import ingesting, judging, promoting, training
from clickgate.workflows.calling import workflow


class Ran(Frozen):
    ingested: ingesting.Ingested
    trained: judging.Gated | None
    """None if a file was refused: nothing is trained on a part of what was given."""
    champion: str | None


@workflow
def run(workspace: Workspace, *files: str | Path, model: str | None = None) -> Ran:
    """Ingest, train, prune and gate; then package and promote a version that passes."""
    training.with_choices(workspace, model)  # refuse a wrong name before storing anything
    ingested, trained = ingesting.ingest(workspace, *files), None
    if not (ingested.refused or ingested.unreadable):
        say(ingested.summary)
        trained = training.train(workspace, model=model)
        if trained.verdict == "pass":
            promoting.promote(workspace, trained.version, reason="passed the gate in `clickgate run`")
    return Ran(ingested=ingested, trained=trained, champion=deployments.current(workspace).state.champion)

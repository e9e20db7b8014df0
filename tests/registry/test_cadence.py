from datetime import timedelta

from clickgate.ingestion.sources.simulator import START
from clickgate.registry.cadence import claim_training
from clickgate.storage import partitions
from tests.simulated import stored_rows


def test_training_is_due_once_a_period_and_only_with_new_rows(make_workspace):
    workspace = make_workspace(clock="simulated", schedules={"train": "6h"})

    def due(hours, new_rows):
        workspace.storage.set_clock(START + timedelta(hours=hours))
        if new_rows:
            partitions.append(workspace.storage, partitions.LOG, stored_rows(workspace.config.log_schema, 5))
        return claim_training(workspace.storage, workspace.config.schedules)

    moments = [(0, False), (1, True), (2, True), (6, False), (7, False), (20, False), (21, True)]
    assert [due(*moment) for moment in moments] == [False, True, False, False, True, False, True]

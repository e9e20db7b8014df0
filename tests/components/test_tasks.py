"""What a component reports through the file store."""

import logging

from clickgate.components import tasks
from clickgate.storage import partitions
from clickgate.training.job import Job
from clickgate.workflows.planning import plan_training
from tests.simulated import stored_rows


def test_a_step_s_warnings_are_kept_for_the_result(make_workspace, monkeypatch):
    monkeypatch.setattr(tasks, "claim_process", lambda: None)
    workspace = make_workspace(entities={})
    storage, config = workspace.storage, workspace.config
    partitions.append(storage, partitions.LOG, stored_rows(config.log_schema, 300))
    job = Job.of(storage, config, plan_training(storage, config))

    with tasks._opened(job.model_dump_json(), "train"):
        logging.getLogger("clickgate.training").info("Epoch 1")
        logging.getLogger("clickgate.training").warning("Warning: a checkpoint was not copied")

    assert job.warnings(storage.files) == ["a checkpoint was not copied"]

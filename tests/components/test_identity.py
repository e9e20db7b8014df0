"""Which changes make `train` train again."""

import shutil

import pytest

from clickgate.config.loading import override
from clickgate.runtime.folders import folder_of
from clickgate.training import identity
from tests.simulated import plain_config


@pytest.mark.parametrize(
    ("model", "change", "retrains"),
    [
        ("deepfwfm", {"training": {"checkpoint_every": "5s", "device": "cpu"}}, False),
        ("deepfwfm", {"ftrl": {"embedding_size": 2}, "serving": {"port": 1}}, False),
        ("deepfwfm", {"training": {"embedding_size": 4}}, True),
        ("deepfwfm", {"gate": {"margin": 0.002}}, True),
        ("deepfwfm", {"seed": 1}, True),
        ("fm-ftrl", {"ftrl": {"threads": 2}, "training": {"embedding_size": 4}}, False),
        ("fm-ftrl", {"ftrl": {"embedding_size": 2}}, True),
    ],
)
def test_only_the_settings_that_shape_a_model_are_part_of_its_identity(model, change, retrains):
    config = plain_config(model=model)
    assert (identity.model_settings(override(config, change)) != identity.model_settings(config)) == retrains


def test_a_change_to_the_training_code_changes_the_code_version(tmp_path, monkeypatch):
    copy = shutil.copytree(folder_of("training"), tmp_path / "training")
    monkeypatch.setattr(identity, "folder_of", lambda name: copy if name == "training" else folder_of(name))
    uncached = identity.code_version.__wrapped__
    assert uncached() == identity.code_version()

    (copy / "pruning" / "stages.py").write_text("# mended")

    assert uncached() != identity.code_version()

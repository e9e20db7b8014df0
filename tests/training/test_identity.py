"""Which changes make `train` train again."""

import ast
import io
import shutil
import tokenize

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


def test_the_code_version_follows_the_training_code_and_not_its_comments(tmp_path, monkeypatch):
    copy = shutil.copytree(folder_of("training"), tmp_path / "training")
    monkeypatch.setattr(identity, "folder_of", lambda name: copy if name == "training" else folder_of(name))
    uncached = identity.code_version.__wrapped__
    assert uncached() == identity.code_version()

    stages = copy / "networks" / "pruning" / "stages.py"
    reworded = (
        stages.read_text().replace('"""Prune', '"""Reworded.\n\n    Prune').replace("# The", "# Note:\n# The")
    )
    stages.write_text(f"# A new comment, with 'quotes\".\n\n{reworded}")
    assert uncached() == identity.code_version()

    stages.write_text(reworded.replace("_TIMING_ROWS = 2048", "_TIMING_ROWS = 2049"))
    assert uncached() != identity.code_version()


@pytest.mark.parametrize(
    "source",
    ['x = "a # {}"', 'x = """\n\n{}"""', 'f(\n    """{}"""\n)', "x = '\\' # {}'", 'x = f"""{{"a"}} # {}"""'],
)
def test_a_string_that_is_a_value_counts_as_code(source):
    assert identity.without_prose(source.format(1)) != identity.without_prose(source.format(2))


@pytest.mark.parametrize("package", ["config", "feature_repo", "training"])
def test_what_is_left_of_the_source_is_what_python_reads_in_it(package):
    def tokens(source, docstring_lines=()):
        found = tokenize.generate_tokens(io.StringIO(source).readline)
        words = (t for t in found if t.type != tokenize.COMMENT and t.string.strip())
        return [t.string for t in words if t.start[0] not in docstring_lines]

    for path in folder_of(package).rglob("*.py"):
        source = path.read_text()
        statements = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Expr))
        docstrings = {node.lineno for node in statements if isinstance(getattr(node.value, "value", 0), str)}
        assert tokens(identity.without_prose(source)) == tokens(source, docstrings), path

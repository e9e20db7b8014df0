"""Training and promotion, killed outright at many moments."""

import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import polars as pl
import pytest

from clickgate.registry import deployments, verdicts, versions
from clickgate.runtime.children import clickgate_command
from clickgate.storage import partitions
from clickgate.workflows.workspace import Workspace
from tests.components.small import QUICK
from tests.processes import marked_environment, survivors
from tests.serving.rig import add_version, raw_rows
from tests.simulated import as_stored, stored_rows

# Runs the real command, and dies just before or after one function of it.
DYING = """
import importlib, os, signal, sys
from clickgate.cli.app import app
path, moment, *arguments = sys.argv[1:]
module, _, attributes = path.partition(":")
*owners, name = attributes.split(".")
owner = importlib.import_module(module)
for attribute in owners:
    owner = getattr(owner, attribute)
original = getattr(owner, name)
def dying(*a, **k):
    if moment == "after":
        original(*a, **k)
    os.kill(os.getpid(), signal.SIGKILL)
setattr(owner, name, dying)
app(arguments)
"""


def state(workspace):
    (version,) = versions.every(workspace.ledger)
    for name in version.manifest.checksums:
        versions.read_file(workspace.files, version, name)
    verdict = verdicts.latest(workspace.ledger, version.name).verdict
    files = [path for path in workspace.files.find("versions") if not path.endswith(".part")]
    return version.name, version.manifest.checksums, verdict.outcome, verdict.measures, files


def training(workspace, environment=None):
    command = clickgate_command("-C", workspace.root, "train")
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


@pytest.fixture(scope="module")
def undisturbed(make_workspace, tmp_path_factory):
    """A training that was left alone: its rows before it, its lines of progress, and its state after."""
    workspace = make_workspace(**QUICK, entities={})
    partitions.append(workspace.storage, partitions.LOG, stored_rows(workspace.config.log_schema, 10_000))
    untrained = shutil.copytree(workspace.root, tmp_path_factory.mktemp("untrained") / "copy")
    with training(workspace) as process:
        lines = [line for line in process.stderr if "[" not in line]
    assert process.returncode == 0, lines
    return SimpleNamespace(untrained=untrained, lines=lines, state=state(workspace))


def kill_and_rerun(undisturbed, folder, line, delay):
    """Kill a training `delay` seconds after it has logged `line`. Returns what the rerun logged."""
    workspace = Workspace.open(shutil.copytree(undisturbed.untrained, folder))
    environment = marked_environment()
    with training(workspace, environment) as process:
        assert line in process.stderr
        time.sleep(delay)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert survivors(environment, seconds=60) == []
    with training(workspace) as rerun:
        said = rerun.stderr.read()
    assert rerun.returncode == 0, said
    assert state(workspace) == undisturbed.state, line
    return said


@pytest.mark.integration
def test_training_killed_while_it_prunes_keeps_its_finished_steps_and_ends_the_same(undisturbed, tmp_path):
    said = kill_and_rerun(undisturbed, tmp_path / "killed", "Pruning\n", delay=0.1)
    assert "Building the data set" not in said and "Epoch 1" not in said


@pytest.mark.slow
def test_training_killed_at_ten_moments_and_rerun_ends_as_an_undisturbed_run(undisturbed, tmp_path):
    # At each line of progress: straight away, and a little into the work that it announces.
    moments = [(line, delay) for line in undisturbed.lines for delay in (0, 0.3)]
    for number in range(10):
        kill_and_rerun(undisturbed, tmp_path / str(number), *moments[round(number * (len(moments) - 1) / 9)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "moment", "champion"),
    [
        ("clickgate.serving.bento.packaging:build", "before", "v1"),
        ("clickgate.serving.bento.packaging:build", "after", "v1"),
        ("clickgate.serving.bento.process:wait_until_ready", "after", "v1"),
        ("clickgate.serving.bento.smoke:smoke_test", "after", "v1"),
        ("sqlalchemy.engine.default:DefaultDialect.do_commit", "before", "v1"),
        ("clickgate.registry.deployments:change", "after", "v2"),
    ],
)
def test_a_killed_promotion_leaves_the_old_champion_or_the_new(
    make_workspace, cli, function, moment, champion
):
    workspace, environment = make_workspace(entities={}), marked_environment()
    rows = as_stored(raw_rows(500), workspace.config.log_schema)
    first, _ = add_version(workspace, rows)
    second, _ = add_version(workspace, rows, seed=1)
    deployments.change(
        workspace.storage,
        deployments.Deployment(),
        "promote",
        deployments.State(champion=first),
        actor="",
        reason="",
    )
    judged = verdicts.latest(workspace.ledger, second)
    probe = pl.read_parquet(workspace.files.local(judged.probe))
    verdicts.record(
        workspace.storage, second, judged.verdict.model_copy(update={"champion": first}), "", probe
    )
    arguments = ["-C", workspace.root, "promote", second]

    killed = subprocess.run([sys.executable, "-c", DYING, function, moment, *arguments], env=environment)

    assert killed.returncode == -signal.SIGKILL
    assert deployments.current(workspace.ledger).state.champion == champion
    assert survivors(environment, seconds=60) == []
    assert cli(*arguments).exit_code == 0
    assert [event.state.champion for event in deployments.history(workspace.ledger)] == [first, second]

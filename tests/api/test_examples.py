"""Runs the example in each public function's docstring. They share one folder, so their order matters."""

import doctest
import inspect
from contextlib import chdir
from pathlib import Path

import httpx
import polars
import pytest
import typer
import yaml

import clickgate
from clickgate.cli.app import app
from clickgate.runtime.children import free_port

ORDER = """
    simulate init ingest batches dataset train verdict judge promote status history load predict evaluate
    explain export pipeline try_settings compare backtest tune serve monitor monitor_file update run snapshot
    rollback unfreeze freeze approve_updates follow experiment estimate withdraw reject package
    quarantine bad_rows
    replay dismiss remove redefine erase drop_column clean reconcile doctor airflow_dags airflow_plugin
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("examples")), pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIRFLOW_HOME", str(Path("airflow").resolve()))
        yield


@pytest.mark.integration
@pytest.mark.parametrize("name", ORDER)
def test_the_example_does_what_it_shows(folder, name):
    names = {"clickgate": clickgate, "httpx": httpx, "polars": polars, "Path": Path, "port": free_port()}
    example = doctest.DocTestParser().get_doctest(
        inspect.getdoc(getattr(clickgate, name)), names, name, None, 0
    )
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted
    assert not failed
    if name == "init":  # A family without an MLP trains in a fraction of the time.
        settings = Path("ads/clickgate.yaml")
        settings.write_text(yaml.safe_dump(yaml.safe_load(settings.read_text()) | {"model": "fwfm"}))


def test_every_public_function_has_an_example():
    assert {name for name in clickgate.__all__ if inspect.isfunction(getattr(clickgate, name))} == set(ORDER)


def test_every_command_has_a_function():
    renamed = {"gate": "judge", "try": "try_settings"}
    commands = set(typer.main.get_command(app).commands) - {"up", "demo"}
    assert {renamed.get(name, name.replace("-", "_")) for name in commands} <= set(ORDER)

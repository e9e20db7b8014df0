"""A released ledger migrates whole, on SQLite and on PostgreSQL, and today's upkeep works on its rows."""

import json
import shutil

import pytest
import sqlalchemy as sa
from alembic import command, config

from clickgate.registry import deployments, versions
from clickgate.storage import batches, partitions
from clickgate.workflows.workspace import Workspace
from tests.ingestion.files import stored
from tests.stores import servers

pytestmark = pytest.mark.integration
TABLES = ("batches", "partitions", "versions", "verdicts", "deployments", "records")


def engine_of(address):
    return sa.create_engine(address, poolclass=sa.NullPool)


def rows_in(address):
    with engine_of(address).connect() as connection:
        tables = (sa.Table(name, sa.MetaData(), autoload_with=connection) for name in TABLES)
        return {t.name: [dict(row) for row in connection.execute(t.select()).mappings()] for t in tables}


def copy_to_postgresql(rows, address, revision):
    """As the release would have written them there."""
    with engine_of(address).begin() as connection:
        settings = config.Config(attributes={"version_table": "clickgate_revision", "connection": connection})
        settings.set_main_option("script_location", "clickgate.storage:migrations")
        command.upgrade(settings, revision)
        for name in TABLES:
            connection.execute(sa.Table(name, sa.MetaData(), autoload_with=connection).insert(), rows[name])
        for name in ("partitions", "verdicts"):
            connection.exec_driver_sql(f"SELECT setval('{name}_number_seq', max(number)) FROM {name}")


def lose_the_ledger(root, address):
    if address.startswith("sqlite"):
        shutil.rmtree(root / "state" / "ledger")
        return
    with engine_of(address).begin() as connection:
        connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")


@pytest.fixture(params=["sqlite", "postgresql"])
def released(release, request):
    """The workspace's folder, and its ledger's address."""
    root = release.unpack().root
    address = f"sqlite:///{root}/state/ledger/ledger.db"
    if request.param == "sqlite":
        yield root, address
        return
    with servers.postgres("clickgate") as addresses:
        copy_to_postgresql(rows_in(address), addresses["clickgate"], release.revision)
        lose_the_ledger(root, address)
        with (root / "clickgate.yaml").open("a") as settings:
            settings.write(f"stores: {{ledger: '{addresses['clickgate']}'}}\n")
        yield root, addresses["clickgate"]


def everything(root):
    workspace = Workspace.open(root)
    known = sorted(batches.recent(workspace.ledger), key=lambda batch: batch.id)
    return (
        stored(workspace).rows(),
        known,
        versions.every(workspace.ledger),
        deployments.history(workspace.ledger),
    )


def test_every_row_survives_and_the_ledger_can_then_be_lost_and_a_batch_removed(released, cli):
    root, address = released
    before = rows_in(address)
    (root / "incoming").mkdir(exist_ok=True)
    assert cli("-C", root, "doctor").exit_code == 0
    after = rows_in(address)
    for table, rows in before.items():
        assert rows
        assert all(any(old.items() <= new.items() for new in after[table]) for old in rows), table
    assert json.loads(cli("-C", root, "clean", "--json").stdout)["deleted"] == []

    whole = everything(root)
    lose_the_ledger(root, address)
    assert "clickgate reconcile" in cli("-C", root, "clean").stderr
    assert cli("-C", root, "reconcile").exit_code == 0
    assert everything(root) == whole

    first = partitions.stored(Workspace.open(root).ledger, partitions.LOG)[0]
    removed = json.loads(cli("-C", root, "remove", first.batch, "--reason", "bots", "--json").stdout)
    assert (removed["versions"], removed["champion"]) == (["v1", "v2", "v3"], "v2")
    assert stored(Workspace.open(root)).height == len(whole[0]) - first.rows


def test_a_ledger_lost_before_the_upgrade_is_refused_and_its_rows_are_found_again(release, cli):
    rows = stored(Workspace.open(release.unpack().root)).sort("_id")
    root = release.unpack().root
    shutil.rmtree(root / "state" / "ledger")
    assert "clickgate reconcile" in cli("-C", root, "clean").stderr
    assert cli("-C", root, "reconcile").exit_code == 0
    assert stored(Workspace.open(root)).sort("_id").equals(rows)


def test_a_label_edited_before_the_upgrade_is_noticed(release, cli):
    settings = release.unpack().root / "clickgate.yaml"
    text = settings.read_text()
    assert "label: click" in text
    settings.write_text(text.replace("label: click", "label: true_probability"))
    was = (
        "another column" if release.revision == "0001" else "'click'"
    )  # The first release did not record it.
    assert f"columns.label was {was}" in cli("-C", settings.parent, "train").stderr

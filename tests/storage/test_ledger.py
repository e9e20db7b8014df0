import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from clickgate.config.split import Split
from clickgate.errors import ClickgateError
from clickgate.storage import records, tables
from clickgate.workflows.workspace import Workspace


def test_the_migrations_build_exactly_today_s_tables(make_workspace):
    with make_workspace().ledger.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "clickgate_revision"})
        assert context.get_current_revision() == tables.REVISION
        assert compare_metadata(context, tables.metadata) == []


def test_a_failed_transaction_leaves_nothing(make_workspace):
    ledger = make_workspace().ledger
    with pytest.raises(ZeroDivisionError), ledger.transaction() as connection:
        records.put(connection, "key", Split())
        raise ZeroDivisionError
    assert ledger.record("key", Split) is None


def test_a_ledger_from_a_newer_release_is_refused(make_workspace):
    workspace = make_workspace()
    with workspace.ledger.transaction() as connection:
        connection.execute(sa.text("UPDATE clickgate_revision SET version_num = '9999'"))
    with pytest.raises(ClickgateError, match="newer clickgate"):
        Workspace.open(workspace.root).ledger.read()

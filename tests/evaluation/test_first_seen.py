"""New users are found from the new partitions alone, with the result of reading the whole log."""

import random

import polars as pl

from clickgate.config.schema import TIME
from clickgate.evaluation import first_seen
from clickgate.storage import partitions
from clickgate.workflows.upkeep.reconciling import reconcile
from tests.simulated import stored_rows


def test_it_agrees_with_the_whole_log_through_late_days_and_removals(make_workspace, monkeypatch):
    workspace, chance, read, scan_as = make_workspace(entities={}), random.Random(0), [], first_seen.scan_as
    storage, schema = workspace.storage, workspace.config.log_schema
    monkeypatch.setattr(first_seen, "scan_as", lambda *given: read.append(len(given[2])) or scan_as(*given))

    def check():
        stored = partitions.stored(storage.ledger, partitions.LOG)
        log = pl.concat(partitions.scan(storage, partition) for partition in stored).collect()
        before = chance.choice(stored).last_time
        keys = log.filter(pl.col(TIME) >= before)["user_id"]
        expected = ~keys.is_in(log.filter(pl.col(TIME) < before)["user_id"].implode())
        assert (
            first_seen.are_new(storage, workspace.config, schema, keys, before) == expected.to_numpy()
        ).all()
        return stored

    for day in (3, 4, 0, 5, 1, 6, 2, 7):
        users = pl.Series([str(chance.randrange(150)) for _ in range(40)])
        partitions.append(
            storage, partitions.LOG, stored_rows(schema, 40, day=day, days=1).with_columns(user_id=users)
        )
        stored = check()
    assert read == [1] * 8

    for gone in stored[2], stored[0], stored[-1]:
        with storage.ledger.transaction() as connection:
            partitions.remove(connection, [gone])
        check()
    first_seen.forget(storage.files)
    check()
    assert read[-1] == 5


def test_a_restored_ledger_does_not_leave_a_table_that_skips_its_partitions(make_workspace):
    workspace = make_workspace(entities={})
    storage, config, rows = workspace.storage, workspace.config, stored_rows(workspace.config.log_schema, 40)
    partitions.append(storage, partitions.LOG, rows)
    first_seen.are_new(storage, config, config.log_schema, rows["user_id"], rows[TIME].max())
    assert storage.files.find("first-seen")
    reconcile(workspace)
    assert not storage.files.find("first-seen")

"""A side table can change back, and the user says what becomes of the keys that an export leaves out."""

from datetime import timedelta

import deltalake
import polars as pl
import pytest

from clickgate.config.loading import override
from clickgate.feature_repo.store import FeastStore
from clickgate.features.published import PublishedTable
from clickgate.features.tables import contents, pieces, updating
from clickgate.features.views import STAMP, views
from clickgate.ingestion.storing import ingest, replay
from clickgate.runtime.workers import HERE
from clickgate.storage import partitions
from tests.ingestion.duplicates.exports import take_out, workspace_for
from tests.ingestion.files import START, deliver

pytestmark = pytest.mark.integration

HOUR = timedelta(hours=1)


class Users:
    """A workspace whose clock moves on an hour with each delivery, and whose feature table follows."""

    def __init__(self, root, **entity):
        entities = {"user": {"key": "user", "categorical": ["plan"], **entity}}
        self.workspace, self.table = (
            workspace_for(root, entities=entities, clock="simulated"),
            PublishedTable(),
        )
        self.workspace.storage.set_clock(START)

    def send(self, name="users.csv", **plans):
        self.workspace.storage.set_clock(self.workspace.now() + HOUR)
        return deliver(self.workspace, as_text(plans), name, entity="user").batches[0]

    def pull(self, **files):
        self.workspace.storage.set_clock(self.workspace.now() + HOUR)
        for name, plans in files.items():
            path = self.workspace.root / "incoming" / "user" / f"{name}.csv"
            path.parent.mkdir(exist_ok=True)
            path.write_text(as_text(plans))
        return ingest(self.workspace.storage, self.workspace.config, [])

    def choose(self, exports):
        changed = override(self.workspace.config, {"entities": {"user": {"exports": exports}}})
        self.workspace = self.workspace.with_config(changed)

    def plans(self, at=None):
        workspace, schema = self.workspace, self.workspace.config.log_schema
        (view,), horizon = views(schema), updating.horizon(workspace.ledger)
        self.table = updating.update(
            workspace.storage, workspace.config, schema, view, self.table, horizon, None, HERE
        )
        rows = pieces.scan(workspace.files, contents.load(workspace.files, self.table).rows).collect()
        rows = (
            rows.filter(pl.col(STAMP) <= (at or workspace.now())).sort(STAMP).unique("user_key", keep="last")
        )
        return dict(rows.drop_nulls().select("user_key", "plan").rows())


def as_text(plans):
    return "user,plan\n" + "".join(f"{user},{plan}\n" for user, plan in plans.items())


def test_a_table_that_changes_back_ends_as_it_was_last_delivered(tmp_path):
    users = Users(tmp_path)
    for plan in ("free", "paid", "free", "paid", "free"):
        last = users.send(ana=plan)
        assert (last.rows, users.plans()) == (1, {"ana": plan})
    assert users.plans(at=START + 2 * HOUR) == {"ana": "paid"}
    assert (
        users.send(ana="free").duplicates,
        len(partitions.stored(users.workspace.ledger, "entity-user")),
    ) == (
        1,
        5,
    )
    users.workspace.files.remove(partitions.of_batch(users.workspace.ledger, last.id)[0].path)
    assert users.send(ana="free").id == last.id
    assert partitions.is_whole(users.workspace.files, partitions.of_batch(users.workspace.ledger, last.id)[0])
    take_out(users.workspace, last)
    assert users.plans() == {"ana": "paid"}


def test_reading_a_folder_of_exports_again_changes_nothing(tmp_path):
    users = Users(tmp_path)
    assert users.pull(day_1={"ana": "free"}, day_2={"ana": "paid"}, day_3={"ana": "free"}).rows == 3
    assert (
        ingest(
            users.workspace.storage,
            users.workspace.config,
            [str(tmp_path / "incoming" / "user")],
            entity="user",
        ).rows
        == 0
    )
    assert users.plans() == {"ana": "free"}


@pytest.mark.parametrize(("exports", "left"), [("whole", {}), ("changes", {"cy": "paid"})])
def test_an_export_that_leaves_keys_out_waits_for_the_users_choice(tmp_path, exports, left):
    users = Users(tmp_path)
    users.send(ana="free", bo="free", cy="paid")
    schema, second = users.workspace.config.log_schema, users.send(ana="free", bo="paid")
    assert "lacks 1 of the 3 keys" in second.reason
    assert "entities.user.exports" in second.reason
    users.choose(exports)
    replay(users.workspace.storage, users.workspace.config, second.id)
    assert users.plans() == {"ana": "free", "bo": "paid", **left}
    assert users.plans(at=START + HOUR)["cy"] == "paid"
    assert users.workspace.config.log_schema.model_dump() == schema.model_dump()


def test_a_file_of_a_few_new_or_changed_rows_is_a_change(tmp_path):
    users = Users(tmp_path)
    users.send(ana="free", bo="free", cy="paid")
    users.send(bo="paid", di="free")
    assert users.plans() == {"ana": "free", "bo": "paid", "cy": "paid", "di": "free"}


def test_a_key_stays_ended_when_the_first_export_without_it_is_removed_and_can_return(tmp_path):
    users = Users(tmp_path, exports="whole")
    users.send(ana="free", bo="free")
    second = users.send(ana="free")
    users.send(ana="paid")
    take_out(users.workspace, second)
    assert users.plans() == {"ana": "paid"}
    users.send(ana="free", bo="free")
    assert users.plans() == {"ana": "free", "bo": "free"}


def test_part_files_are_one_export_also_when_only_one_has_changed(tmp_path):
    users = Users(tmp_path, exports="whole")
    users.pull(part_0={"ana": "free"}, part_1={"bo": "free", "cy": "free"})
    assert users.plans(at=START - HOUR) == {"ana": "free", "bo": "free", "cy": "free"}
    users.pull(part_1={"bo": "paid"})
    assert users.plans() == {"ana": "free", "bo": "paid"}
    assert users.pull().batches == ()


def test_a_delta_table_is_whole(tmp_path):
    users, path = Users(tmp_path), tmp_path / "incoming" / "user"
    for user in ("ana", "bo"):
        deltalake.write_deltalake(
            path, pl.DataFrame({"user": [user], "plan": "free"}).to_arrow(), mode="append"
        )
        users.pull()
    assert users.plans() == {"ana": "free", "bo": "free"}
    deltalake.DeltaTable(path).delete("plan = 'free' and \"user\" = 'ana'")
    users.pull()
    assert users.plans() == {"bo": "free"}


def test_a_key_that_a_dated_snapshot_leaves_out_has_no_features_from_its_date_on(tmp_path):
    users = Users(tmp_path, exports="whole", time="day")
    users.workspace.storage.set_clock(START + 72 * HOUR)
    for text in ("ana,free,2026-03-01\nbo,paid,2026-03-01\n", "ana,free,2026-03-02\n"):
        deliver(users.workspace, f"user,plan,day\n{text}", entity="user")
        (store := FeastStore(users.workspace.storage, users.workspace.config)).publish()
    rows = pl.DataFrame({"user": ["bo", "bo", "ana"], "item": "i", "price": 1.0})
    rows = rows.with_columns(_time=pl.Series([START + hours * HOUR for hours in (23, 25, 25)]))
    assert store.join(rows, users.workspace.config.log_schema)["plan"].to_list() == ["paid", None, "free"]

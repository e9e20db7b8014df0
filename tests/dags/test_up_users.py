"""The users of `up`, from `airflow.users`."""

import pytest

from clickgate.cli.stack.airflow import Airflow
from clickgate.cli.stack.servers import Stack
from clickgate.config.loading import override
from clickgate.errors import InputError


def with_users(workspace, **users):
    return workspace.with_config(override(workspace.config, {"airflow": {"users": users}}))


def test_up_prints_each_user_s_own_lasting_password(make_workspace):
    workspace = make_workspace()
    alone = Airflow.of(workspace).passwords
    team = with_users(workspace, ann="viewer", bob="user")
    passwords = Airflow.of(team).passwords
    assert passwords["admin"] == alone["admin"] and len({*passwords.values()}) == 3
    assert f"(user ann, password {passwords['ann']}, role viewer)" in Stack(team, None).addresses()


def test_a_changed_role_ends_every_sign_in_and_a_removed_user_s_password_is_forgotten(make_workspace):
    workspace = make_workspace()
    first, same, demoted = (Airflow.of(with_users(workspace, ann=role)) for role in ("op", "op", "viewer"))
    keys = [airflow.environment["AIRFLOW__API_AUTH__JWT_SECRET"] for airflow in (first, same, demoted)]
    assert keys[0] == keys[1] != keys[2]
    Airflow.of(workspace)
    assert Airflow.of(with_users(workspace, ann="op")).passwords["ann"] != first.passwords["ann"]


@pytest.mark.parametrize("users", [{"admin": "viewer"}, {"ann": "boss"}, {"ann:admin,bob": "viewer"}])
def test_a_wrong_name_or_role_is_refused(make_workspace, users):
    with pytest.raises(InputError, match=r"airflow\.users"):
        Airflow.of(with_users(make_workspace(), **users))

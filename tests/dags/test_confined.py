"""The files that a form may name."""

import fsspec
import pytest

from clickgate.errors import InputError
from clickgate.storage import batches
from clickgate.workflows import confined

OUTSIDE = "outside the folders that Airflow may read"
BUCKET = "memory://confined"


@pytest.fixture
def workspace(make_workspace, monkeypatch):
    monkeypatch.setenv("EXPORTS", "exports")
    workspace = make_workspace(entities={}, airflow={"sources": ["${EXPORTS}", f"{BUCKET}/logs/"]})
    root = workspace.root
    for path in ("incoming/day/a.csv", "exports/b.csv", "incoming-private/c.csv", "private/c.csv"):
        (root / path).parent.mkdir(exist_ok=True)
        (root / path).write_text("a line\n")
    (root / "incoming/link.csv").symlink_to(root / "private/c.csv")
    (root / "incoming/linked").symlink_to(root / "private")
    (root / "incoming/day/export.csv").symlink_to(root / "exports/b.csv")
    store = fsspec.filesystem("memory")
    store.pipe({f"{BUCKET}/{name}": b"a line\n" for name in ("logs/a.csv", "logs-private/c.csv", "c.csv")})
    monkeypatch.chdir(root)  # as a task's workflow runs
    monkeypatch.setenv("HOME", str(root))
    yield workspace
    store.rm(BUCKET, recursive=True)


@pytest.mark.parametrize(
    "source",
    [
        "incoming/day/a.csv",
        "{root}/incoming/day",
        "file://{root}/incoming/day/*.csv",
        "incoming/day/export.csv",
        "incoming/../exports/b.csv",
        f"{BUCKET}/logs",
        f"{BUCKET}/logs/*.csv",
    ],
)
def test_files_folders_and_globs_in_an_allowed_folder_pass(workspace, source):
    confined.require_allowed(workspace, source.format(root=workspace.root))


@pytest.mark.parametrize("read", [confined.ingest, confined.monitor_file])
@pytest.mark.parametrize(
    "source",
    [
        "private/c.csv",
        "private/not-there.csv",
        "{root}/incoming-private/c.csv",
        "incoming/../private/c.csv",
        "~/private/c.csv",
        "clickgate.yaml",
        "incoming/link.csv",
        "incoming/linked/c.csv",
        "incoming/linked/../clickgate.yaml",
        "incoming",
        "incoming/*.csv",
        "incoming*/c.csv",
        "*/c.csv",
        "file://{root}/private/c.csv",
        "file:{root}/private/c.csv",
        "local://{root}/private/c.csv",
        "simplecache::file://{root}/private/c.csv",
        "file://{root}/incoming/day/a.csv::file://{root}/private/c.csv",
        "zip://c.csv::{root}/private/c.zip",
        f"{BUCKET}/c.csv",
        f"{BUCKET}/logs-private/c.csv",
        f"{BUCKET}/logs*/c.csv",
        f"{BUCKET}/logs/../c.csv",
        f"{BUCKET}/logs/%2e%2e/c.csv",
        f"{BUCKET}/logs/a.csv::{BUCKET}/c.csv",
        "no-such-protocol://logs/a.csv",
    ],
)
def test_nothing_outside_is_read(workspace, read, source):
    with pytest.raises(InputError, match=OUTSIDE):
        read(workspace, source.format(root=workspace.root))
    assert not batches.recent(workspace.ledger)


def test_an_empty_form_pulls_no_link_that_leads_outside(workspace, without_checks):
    with pytest.raises(InputError, match=f"link.csv leads {OUTSIDE}"):
        confined.ingest(workspace)
    assert not batches.recent(workspace.ledger)


def test_the_workspace_s_own_files_stay_closed_although_an_allowed_folder_holds_them(make_workspace):
    workspace = make_workspace(entities={}, airflow={"sources": ["."]})
    (passwords := workspace.storage.state("airflow") / "passwords.json").write_text("{}")
    with pytest.raises(InputError, match="the workspace's own"):
        confined.monitor_file(workspace, str(passwords))

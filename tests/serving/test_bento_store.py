"""A kill leaves no half of a Bento in the store. test_packaging.py checks that BentoML can read the store."""

import shutil

import polars as pl
import pytest

from clickgate.ingestion.erasure import erasures
from clickgate.ingestion.sources.simulator import START
from clickgate.serving.bento.store import BentoStore
from clickgate.workflows.upkeep.erasing.bentos import delete_pinned

TAG, MODEL = "ctr:v1-abc", "ctr:v1-def"


def built(home):
    scratch = BentoStore(home)
    for folder in (scratch.folder(TAG), scratch.folder(MODEL, "models")):
        folder.mkdir(parents=True)
        for name in ("one", "two"):
            (folder / name).touch()
    return scratch


def test_an_interrupted_copy_or_deletion_leaves_no_part_of_a_bento(tmp_path, monkeypatch):
    store, move, rmtree = BentoStore(tmp_path / "home"), shutil.move, shutil.rmtree
    (tmp_path / "home").mkdir()

    def die_in(folder):
        (folder / "two").unlink()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "move", lambda source, target: die_in(move(source, target)))
        store.adopt(built(tmp_path / "first"), TAG, MODEL)
    assert store.of_versions(bool) == []

    store.adopt(built(tmp_path / "second"), TAG, MODEL)
    assert all((folder / "two").exists() for folder in (store.folder(TAG), *store.model_folders(TAG, MODEL)))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "rmtree", lambda path, **how: rmtree(path, **how) if how else die_in(path))
        store.delete([store.folder(TAG)])
    assert not store.folder(TAG).exists()
    store.delete(store.of_versions(bool))
    assert list((tmp_path / "home").rglob("one")) == []


def test_an_erasure_deletes_only_the_pinned_bentos_that_hold_its_values(tmp_path):
    store = BentoStore(tmp_path)
    for user in ("ann", "bob"):
        (folder := store.folder(f"ctr:v1-pinned-{user}")).mkdir(parents=True)
        pl.DataFrame({"user_key": [user]}).write_parquet(folder / "rows.parquet")
    notes = {"id": "1", "column": "user_id", "actor": "", "reason": "", "time": START}
    erased = erasures.Erased([erasures.Erasure(**notes, **erasures.digests_of(["ann"], []))])
    assert delete_pinned(store, erased) == ["v1-pinned-ann"]
    assert [file.parent.name for file in tmp_path.rglob("*.parquet")] == ["v1-pinned-bob"]
    assert store.of_versions(bool) == []

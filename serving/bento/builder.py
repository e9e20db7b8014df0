"""Builds a Bento, in a child of `packaging`, because BentoML imports the copied source as `clickgate`."""

import shutil
import sys
from importlib import metadata

import bentoml
from packaging.requirements import Requirement

from clickgate.serving.bento.process import SERVICE
from clickgate.serving.environment import MODEL_ALIAS


def build(tag: str, model_tag: str, model_file: str) -> None:
    """Put the model into the model store of `BENTOML_HOME`, and the current folder into its Bento store."""
    name, version = tag.split(":")
    labels = {"version": version.partition("-")[0]}
    with bentoml.models.create(model_tag, labels=labels) as model:
        shutil.copy(model_file, model.path)
    bentoml.build(
        SERVICE,
        name=name,
        version=version,
        labels=labels | {"pinned": str("-pinned-" in version).lower()},
        models=[{"tag": model_tag, "alias": MODEL_ALIAS}],
        exclude=["*.db-shm", "*.db-wal", "*.lock"],
        python={"packages": _requirements(), "lock_packages": False},
    )


def _requirements() -> list[str]:
    """Return the packages of the `serve` extra, pinned to the versions that the smoke test runs on."""
    pins = []
    for wanted in map(Requirement, metadata.requires("clickgate") or ()):
        if wanted.marker is None or wanted.marker.evaluate({"extra": "serve"}):
            extras = f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else ""
            pins.append(f"{wanted.name}{extras}=={metadata.version(wanted.name)}")
    return pins


if __name__ == "__main__":
    build(*sys.argv[1:])

"""What makes two trainings the same version: their data, the settings that shape a model, and the code."""

import functools
import hashlib
import json
from typing import Any

from clickgate.config import Config
from clickgate.runtime.folders import folder_of
from clickgate.runtime.release import VERSION
from clickgate.training.builders import builder_for

_PACKAGES = ("config", "feature_repo", "features", "ingest", "models", "objectives", "scoring", "training")
"""Those that run between a stored row and a compiled model."""


@functools.cache
def code_version() -> str:
    """The release and a digest of its training code, such as `0.1.0+3f9a1c07e2`."""
    digest = hashlib.sha256()
    for package in _PACKAGES:
        for path in sorted(folder_of(package).rglob("*.py")):
            digest.update(path.read_bytes())
    return f"{VERSION}+{digest.hexdigest()[:10]}"


def model_settings(config: Config) -> dict[str, Any]:
    """The settings that shape a model, and no others: a change to any other must not retrain."""
    shared = config.model_dump(mode="json", include={"model", "seed"})
    schema = config.log_schema.model_dump(mode="json")
    return {**shared, **builder_for(config).settings(config), "log_schema": schema}


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]

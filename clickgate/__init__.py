"""clickgate: from raw click logs to a small, fast, gated and monitored model.

The public Python API is what `__all__` lists here. Every sub-module is internal.
"""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clickgate.errors import ClickgateError, InputError, RefusedError
from clickgate.runtime.release import VERSION as __version__

# The wheel holds the five tool folders inside this package. In a checkout they stand beside it.
if not Path(__file__).with_name("serving").is_dir():
    __path__.append(str(Path(__file__).parents[1]))

# Nothing reports home. Each tool reads its switch when it is imported, so these come first.
for _name, _value in {
    "BENTOML_DO_NOT_TRACK": "True",
    "DO_NOT_TRACK": "1",
    "EVIDENTLY_DISABLE_TELEMETRY": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
}.items():
    os.environ.setdefault(_name, _value)

if TYPE_CHECKING:
    from clickgate.api.airflow import airflow_dags as airflow_dags
    from clickgate.api.airflow import airflow_plugin as airflow_plugin
    from clickgate.api.model import Model as Model
    from clickgate.api.model import load as load
    from clickgate.workflows.erasing import drop_column as drop_column
    from clickgate.workflows.erasing import erase as erase
    from clickgate.workflows.experiments import try_settings as try_settings
    from clickgate.workflows.explaining import explain as explain
    from clickgate.workflows.exporting import export as export
    from clickgate.workflows.ingesting import ingest as ingest
    from clickgate.workflows.judging import judge as judge
    from clickgate.workflows.judging import verdict as verdict
    from clickgate.workflows.live_experiment import experiment as experiment
    from clickgate.workflows.main_job import run as run
    from clickgate.workflows.monitoring import monitor as monitor
    from clickgate.workflows.promoting import promote as promote
    from clickgate.workflows.promoting import rollback as rollback
    from clickgate.workflows.promoting import withdraw as withdraw
    from clickgate.workflows.scoring import evaluate as evaluate
    from clickgate.workflows.starting import init as init
    from clickgate.workflows.status import status as status
    from clickgate.workflows.training import train as train
    from clickgate.workflows.tuning import tune as tune

# Each is imported on first use, so that the service and the command line do not load what they never call.
_HOMES = {
    "api.airflow": ("airflow_dags", "airflow_plugin"),
    "api.model": ("Model", "load"),
    "workflows.erasing": ("drop_column", "erase"),
    "workflows.experiments": ("try_settings",),
    "workflows.explaining": ("explain",),
    "workflows.exporting": ("export",),
    "workflows.ingesting": ("ingest",),
    "workflows.judging": ("judge", "verdict"),
    "workflows.live_experiment": ("experiment",),
    "workflows.main_job": ("run",),
    "workflows.monitoring": ("monitor",),
    "workflows.promoting": ("promote", "rollback", "withdraw"),
    "workflows.scoring": ("evaluate",),
    "workflows.starting": ("init",),
    "workflows.status": ("status",),
    "workflows.training": ("train",),
    "workflows.tuning": ("tune",),
}
__all__ = ["ClickgateError", "InputError", "RefusedError", "__version__"]
__all__ += [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"clickgate.{home}"), name)
    raise AttributeError(f"module 'clickgate' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


class _CallablePackage(type(os)):  # type: ignore[misc]
    """The package `ingest` hides the function of that name once it is imported."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return __getattr__("ingest")(*args, **kwargs)


import_module("clickgate.ingest").__class__ = _CallablePackage

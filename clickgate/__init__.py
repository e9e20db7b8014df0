"""clickgate: from raw click logs to a small, fast, gated and monitored model.

The public Python API is what `__all__` lists here. Every sub-module is internal.
"""

import os

from clickgate.api import Model, load
from clickgate.errors import ClickgateError, InputError, RefusedError
from clickgate.orchestration import airflow_dags, airflow_plugin

__all__ = [
    "ClickgateError",
    "InputError",
    "Model",
    "RefusedError",
    "__version__",
    "airflow_dags",
    "airflow_plugin",
    "load",
]
__version__ = "0.1.0"

# Nothing reports home. Each tool reads its switch when it is imported, so these come first.
for _name, _value in {
    "BENTOML_DO_NOT_TRACK": "True",
    "DO_NOT_TRACK": "1",
    "EVIDENTLY_DISABLE_TELEMETRY": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "ORT_DISABLE_TELEMETRY": "1",
}.items():
    os.environ.setdefault(_name, _value)

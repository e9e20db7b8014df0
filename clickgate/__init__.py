"""clickgate: from raw click logs to a small, fast, gated and monitored model.

The public Python API is what `__init__.pyi` lists. Every sub-module is internal.
"""

import os
from pathlib import Path

import lazy_loader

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

# The service and the command line must not load the workflows that they never call.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

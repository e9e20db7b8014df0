"""clickgate: from raw click logs to a small, fast, gated and monitored model.

The public Python API is what `__all__` lists here. Every sub-module is internal.
"""

import os

from clickgate.errors import ClickgateError, InputError, RefusedError

__all__ = ["ClickgateError", "InputError", "RefusedError", "__version__"]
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

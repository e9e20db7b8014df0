"""Serves a Bento for its smoke test, as the one worker of `bentoml serve` would.

It is started before the Bento is built, and loads the large libraries meanwhile. It runs as a script and
imports nothing of clickgate, since that must come from the Bento.
"""

import gc
import importlib
import sys
import time
from pathlib import Path

_LIBRARIES = "polars", "pyarrow", "numba", "sqlalchemy"


def serve(bento: Path, port: int) -> None:
    """Wait until the folder `bento` is there, and serve it on loopback."""
    gc.disable()  # Modules stay for good, so searching them as they load only takes time.
    import bentoml
    import uvicorn

    for name in _LIBRARIES:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    while not bento.exists():
        time.sleep(0.02)
    service = bentoml.load(str(bento), standalone_load=True)
    uvicorn.run(service.to_asgi(), host="127.0.0.1", port=port, log_level="warning")  # type: ignore[union-attr]


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]))

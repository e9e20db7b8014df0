"""The BentoML service. Its supervisor and `bentoml build` import this file too, so it loads no model."""

import logging
import os
import signal
import sys
from typing import TYPE_CHECKING

import bentoml

from clickgate.serving import environment
from clickgate.serving.access import TOKEN_VARIABLE, RequireToken
from clickgate.serving.web.routes import application

if TYPE_CHECKING:
    from clickgate.serving.worker.server import Server, Trial


def _current() -> "Server | Trial":
    return bentoml.get_current_service().server


@bentoml.service(
    name="clickgate",
    workers=int(os.environ.get(environment.WORKERS, 1)),
    http={"host": "127.0.0.1"},
    logging={"access": {"enabled": False}},
    # No span is exported, yet making one takes as long as scoring a request.
    tracing={"excluded_urls": ".*"},
)
@bentoml.asgi_app(application(_current))
class Clickgate:
    """Scores and ranks impressions. `/openapi.json` describes the routes."""

    def __init__(self) -> None:
        from clickgate.serving.worker.startup import start

        _log_through_bentoml()
        try:
            self.server = start()
        except Exception as error:
            print(f"{environment.FAILED_START}{error}", file=sys.stderr, flush=True)
            if bentoml.server_context.worker_index is not None:
                # The parent is BentoML's supervisor, which would start this worker again for ever.
                os.kill(os.getppid(), signal.SIGTERM)
            raise

    async def __is_ready__(self) -> bool:
        return self.server.lineup is not None

    @bentoml.on_shutdown
    def close(self) -> None:
        self.server.close()


Clickgate.add_asgi_middleware(RequireToken, token=os.environ.get(TOKEN_VARIABLE))  # type: ignore[attr-defined]


def _log_through_bentoml() -> None:
    logger = logging.getLogger("clickgate.serving")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = logging.getLogger("bentoml").handlers, False

"""The BentoML service. Its supervisor and `bentoml build` import this file too, so it loads no model."""

import logging
import os
import signal
import sys

import bentoml
from starlette.background import BackgroundTasks

from clickgate.serving import environment
from clickgate.serving.access import TOKEN_VARIABLE, RequireToken
from clickgate.serving.requests.bodies import Feedback, Predict, Predictions, Rank, Ranking, Stored
from clickgate.serving.web.api import RawRoute, json_api
from clickgate.serving.web.page import pages


@bentoml.service(
    name="clickgate",
    workers=int(os.environ.get(environment.WORKERS, 1)),
    http={"host": "127.0.0.1"},
    logging={"access": {"enabled": False}},
    # BentoML's own metrics gain series with every path that is asked for. `pages` serves ours.
    metrics={"enabled": False},
    # No span is exported, yet making one takes as long as scoring a request.
    tracing={"excluded_urls": ".*"},
)
@bentoml.asgi_app(pages)
class Clickgate:
    """Scores and ranks impressions, and stores their clicks."""

    def __init__(self) -> None:
        from clickgate.serving.worker import server

        logger = logging.getLogger("clickgate.serving")
        logger.setLevel(logging.INFO)
        logger.handlers, logger.propagate = logging.getLogger("bentoml").handlers, False
        try:
            self.server = server.start()
        except Exception as error:
            print(f"{environment.FAILED_START}{error}", file=sys.stderr, flush=True)
            if bentoml.server_context.worker_index is not None:
                # The parent is BentoML's supervisor, which would start this worker again for ever.
                os.kill(os.getppid(), signal.SIGTERM)
            raise

    @json_api
    async def predict(self, body: Predict, size: int, later: BackgroundTasks) -> Predictions:
        """Score each row with the served model, and return the scores in the order of the rows.

        The service looks up the rows' features and logs each prediction under its impression id.
        """
        return await self.server.scorer.predict(body, size, later)

    @json_api
    async def rank(self, body: Rank, size: int, later: BackgroundTasks) -> Ranking:
        """Score candidates that share one context, and return the best of them in order.

        Only the returned candidates are logged.
        """
        return await self.server.scorer.rank(body, size, later)

    @json_api
    async def feedback(self, body: Feedback, _size: int, _later: BackgroundTasks) -> Stored:
        """Record which impressions were shown and which were clicked.

        The reply comes once they are stored. A status of 503 means that they were not, so send them again.
        """
        return await self.server.feedback.store(body)

    async def __is_ready__(self) -> bool:
        return self.server.follower.lineup is not None

    @bentoml.on_shutdown
    def close(self) -> None:
        self.server.close()


# The first is the outer one, so the token is checked for the raw route too.
Clickgate.add_asgi_middleware(RequireToken, token=os.environ.get(TOKEN_VARIABLE))  # type: ignore[attr-defined]
Clickgate.add_asgi_middleware(RawRoute, api=Clickgate.apis["rank"])  # type: ignore[attr-defined]

"""The HTTP routes. They are plain ASGI: BentoML's own API layer costs more than scoring a request."""

import logging
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import msgspec
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from clickgate.serving import metrics
from clickgate.serving.requests import bodies
from clickgate.serving.requests.errors import RequestError
from clickgate.serving.web import openapi, page

if TYPE_CHECKING:
    from clickgate.config.schema import Schema
    from clickgate.serving.lineup import Lineup
    from clickgate.serving.worker.scorer import Afterwards
    from clickgate.serving.worker.server import Server, Trial

Handler = Callable[["Server | Trial", bytes], Awaitable[tuple[msgspec.Struct, "Afterwards"]]]

logger = logging.getLogger(__name__)


def application(current: Callable[[], "Server | Trial"]) -> Starlette:
    """`current` gives the worker's server, which exists only once BentoML has started the worker."""

    def posted(path: str, handler: Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            started = time.perf_counter()
            response = await _answer(current(), request, handler)
            metrics.LATENCY.labels(path, response.status_code).observe(time.perf_counter() - started)
            return response

        return Route(path, endpoint, methods=["POST"])

    async def description(_: Request) -> Response:
        server = current()
        return JSONResponse(openapi.describe(server.workspace.config, _schema(server)))

    async def front_page(_: Request) -> Response:
        server = current()
        return HTMLResponse(page.render(server.workspace.config, _schema(server), server.lineup))

    return Starlette(
        routes=[
            posted("/rank", _rank),
            posted("/predict", _predict),
            posted("/feedback", _feedback),
            Route("/openapi.json", description),
            Route("/docs.json", description),  # where BentoML's own, which lacks these routes, would be
            Route("/", front_page),
        ]
    )


async def _answer(server: "Server | Trial", request: Request, handler: Handler) -> Response:
    try:
        content = await _content(request, server.workspace.config.serving.max_body_bytes)
        reply, afterwards = await handler(server, content)
    except RequestError as error:
        return JSONResponse({"error": str(error), "field": error.field}, error.status)
    except Exception:
        logger.exception("Failed to answer %s", request.url.path)
        return JSONResponse({"error": "The server failed; its log says why.", "field": None}, 500)
    background = BackgroundTask(afterwards) if afterwards else None
    return Response(msgspec.json.encode(reply), media_type="application/json", background=background)


async def _content(request: Request, limit: int) -> bytes:
    too_large = RequestError("body", f"over the limit of {limit:,} bytes; send fewer rows at a time", 413)
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            size += len(chunk)
            if size > limit:
                raise too_large
            chunks.append(chunk)
    except ClientDisconnect:
        raise RequestError("body", "the connection closed before its end") from None
    return b"".join(chunks)


async def _predict(server: "Server | Trial", content: bytes) -> tuple[msgspec.Struct, "Afterwards"]:
    body = bodies.parse(content, bodies.Predict, server.workspace.config.serving.max_rows)
    return await server.scorer.predict(_lineup(server), body, content)


async def _rank(server: "Server | Trial", content: bytes) -> tuple[msgspec.Struct, "Afterwards"]:
    body = bodies.parse(content, bodies.Rank, server.workspace.config.serving.max_rows)
    return await server.scorer.rank(_lineup(server), body, content)


async def _feedback(server: "Server | Trial", content: bytes) -> tuple[msgspec.Struct, "Afterwards"]:
    body = bodies.parse(content, bodies.Feedback, server.workspace.config.serving.max_rows)
    if server.feedback is None:
        raise RequestError(None, "A smoke test stores no feedback.", 503)
    return await server.feedback.store(body), None


def _lineup(server: "Server | Trial") -> "Lineup":
    if (lineup := server.lineup) is None:
        raise RequestError(None, "No champion is loaded. If `clickgate status` shows none, promote one.", 503)
    return lineup


def _schema(server: "Server | Trial") -> "Schema":
    lineup = server.lineup
    return lineup.champion.model.schema if lineup else server.workspace.config.log_schema

"""Declares a method as a BentoML API whose request and reply are msgspec structs.

msgspec parses the body in place of pydantic, because its error messages are part of the released interface.
"""

import functools
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any

import bentoml
import msgspec
from starlette.background import BackgroundTasks
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from clickgate.serving import metrics
from clickgate.serving.requests import bodies
from clickgate.serving.requests.errors import RequestError
from clickgate.serving.requests.sizes import SMALL_BODY_BYTES

_NO_TURN = nullcontext()

logger = logging.getLogger(__name__)


def json_api(method: Callable[[Any, Any, int, BackgroundTasks], Awaitable[msgspec.Struct]]) -> Any:
    """Declare a BentoML API from a method `(self, body: Struct, size: int, later) -> Struct`.

    `size` is the body's length in bytes, and `later` takes what is to be done after the reply.
    """
    body_type, reply_type = method.__annotations__["body"], method.__annotations__["return"]
    route = f"/{method.__name__}"

    @functools.wraps(method)
    async def answer(service: Any, request: Request) -> Response:
        started, limits = time.perf_counter(), service.server.config.serving
        try:
            content = await _content(request, limits.max_body_bytes)
            # Large requests take turns, so that only one at a time is held as Python's objects.
            async with (
                service.server.large_request if (size := len(content)) > SMALL_BODY_BYTES else _NO_TURN
            ):
                body = bodies.parse(content, body_type, limits)
                del content
                answered = msgspec.json.encode(await method(service, body, size, later := BackgroundTasks()))
            reply = Response(answered, media_type="application/json", background=later)
        except RequestError as error:
            reply = JSONResponse({"error": str(error), "field": error.field}, error.status)
        except Exception:
            logger.exception("Failed to answer %s", route)
            reply = JSONResponse({"error": "The server failed; its log says why.", "field": None}, 500)
        metrics.LATENCY.labels(route, reply.status_code).observe(time.perf_counter() - started)
        return reply

    return bentoml.api(input_spec=_descriptor(body_type), output_spec=_descriptor(reply_type))(answer)


class RawRoute:
    """Answers one declared API ahead of BentoML's routing, with the same function.

    It is used for `/rank` alone, where BentoML's API layer adds about 1.4 ms to a request.
    """

    def __init__(self, app: ASGIApp, api: Any) -> None:
        self._app, self._api = app, api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope.get("method") == "POST" and scope["path"] == self._api.route:
            app = await self._api.func(bentoml.get_current_service(), Request(scope, receive))
        await app(scope, receive, send)


def _descriptor(struct: type[msgspec.Struct]) -> type[bentoml.IODescriptor]:
    """Gives BentoML the struct's schema, for its client and its OpenAPI, and hands the request on unread."""

    class Descriptor(bentoml.IODescriptor):
        request: Any

        @classmethod
        def model_json_schema(cls, ref_template: str = "#/$defs/{model}", **_: Any) -> dict[str, Any]:
            template = ref_template.format(model="{name}")
            schemas = msgspec.json.schema_components([struct], ref_template=template)[1]
            return schemas.pop(struct.__name__) | {"$defs": schemas}

        @classmethod
        async def from_http_request(cls, request: Request, serde: Any) -> "Descriptor":
            return cls(request=request)

    Descriptor.__name__ = struct.__name__
    return Descriptor


async def _content(request: Request, limit: int) -> bytearray:
    too_large = RequestError("body", f"over the limit of {limit:,} bytes; send fewer rows at a time", 413)
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    content = bytearray()
    try:
        async for chunk in request.stream():
            content += chunk
            if len(content) > limit:
                raise too_large
    except ClientDisconnect:
        raise RequestError("body", "the connection closed before its end") from None
    return content

"""The routes of `qitos serve`."""

import asyncio
import json
import logging
import time
from contextlib import suppress
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from qitos.cluster.records import RunRecord
from qitos.core import telemetry
from qitos.core.errors import QitosError
from qitos.core.limits import MAX_READ_BYTES, MIB
from qitos.servers.access import Access
from qitos.servers.chat.desk import Desk
from qitos.servers.chat.replies import Reply, before_the_run, error_body
from qitos.servers.chat.request import Refusal, read_request

KEEP_ALIVE_SECONDS = 5
_SENDING_SECONDS = 120
"""For a body to arrive, since its request has a place meanwhile."""
_RUN_ID = web.RequestKey("run_id", str)
_HEALTH = "/healthz"


def _refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case QitosError():
            return before_the_run(error)
        case web.HTTPRequestEntityTooLarge():
            message = f"A request has at most {MAX_READ_BYTES // MIB} MiB."
            return Refusal(413, "request_too_large", message)
        case web.HTTPNotFound() | web.HTTPMethodNotAllowed():
            message = "This server has GET /v1/models and POST /v1/chat/completions."
            return Refusal(error.status, "unknown_url", message)
        case web.HTTPException():
            return Refusal(error.status, error.reason.lower().replace(" ", "_"), str(error.text))
        case ConnectionError():
            return Refusal(400, "connection_lost", "The client has left.")
        case web.RequestPayloadError():
            return Refusal(400, "invalid_body", "The body is not in the encoding that it names.")
    logging.getLogger("qitos").error("A request failed.", exc_info=error)
    return Refusal(500, "internal_error", "The server failed. Its log has the cause.")


def _error_response(request: web.Request, refusal: Refusal) -> web.Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(
        refusal.status, {}
    )
    # Clients retry by themselves, which without a key would pay for the whole run again.
    if _RUN_ID in request and (refusal.status == 409 or "Idempotency-Key" not in request.headers):
        headers["X-Should-Retry"] = "false"
    return web.json_response(error_body(refusal), status=refusal.status, headers=headers)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update({"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"})
    if run_id := request.get(_RUN_ID):
        response.headers.update({"X-Qitos-Run-Id": run_id, "X-Request-Id": run_id})


async def _body_of(request: web.Request) -> bytes:
    if request.content_type != "application/json":  # No form on another site can send this.
        raise Refusal(415, "unsupported_media_type", "Send Content-Type: application/json.")
    if (request.content_length or 0) > MAX_READ_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_READ_BYTES, request.content_length or 0)
    try:
        return await asyncio.wait_for(request.read(), _SENDING_SECONDS)
    except TimeoutError:
        raise Refusal(408, "request_timeout", "The request's body did not arrive.") from None


async def _stream(
    request: web.Request, reply: Reply, ending: asyncio.Task[RunRecord]
) -> web.StreamResponse:
    """The answer comes whole, since until a run ends its method may still reject any text."""
    headers = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
    response = web.StreamResponse(headers=headers)

    async def send(*events: Any) -> None:
        await response.write("".join(f"data: {json.dumps(one)}\n\n" for one in events).encode())

    with suppress(ConnectionError):
        await response.prepare(request)
        await send(reply.opening())
        while (await asyncio.wait([ending], timeout=KEEP_ALIVE_SECONDS))[1]:
            await response.write(b": keep-alive\n\n")
        try:
            last = reply.closing(ending.result())
        except Exception as error:
            last = [error_body(_refusal(error))]
        await send(*last)
        await response.write_eof(b"data: [DONE]\n\n")
    return response


def chat_app(desk: Desk, access: Access) -> web.Application:
    started = int(time.time())

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path != _HEALTH:
                access.check_source(request)
                if not access.bears_token(request):
                    raise Refusal(401, "invalid_api_key", "Give the server's token as the API key.")
            return await handler(request)
        except Exception as error:
            return _error_response(request, _refusal(error))

    def described(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": started, "owned_by": "qitos"}

    async def models(request: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [*map(described, desk.menu.names)]})

    async def model(request: web.Request) -> web.Response:
        return web.json_response(described(desk.menu.name_of(request.match_info["name"])))

    async def health(request: web.Request) -> web.Response:
        return (
            web.Response(text="stopping", status=503)
            if desk.is_closing
            else web.Response(text="ok")
        )

    async def complete(request: web.Request) -> web.StreamResponse:
        headers, key = request.headers, request.headers.get("Idempotency-Key") or None
        caller = {name: headers[name][:512] for name in telemetry.HEADERS if name in headers}
        with desk.admitted(key):
            asked = await desk.off_the_loop(read_request, await _body_of(request))
            name = desk.menu.name_of(asked.body.model)
            async with desk.run_for(asked, key, caller) as (begun, ending):
                request[_RUN_ID], reply = begun.run_id, Reply(asked.body, name, begun)
                if asked.body.stream:
                    return await _stream(request, reply, ending)
                return web.json_response(reply.whole(await asyncio.shield(ending)))

    app = web.Application(client_max_size=MAX_READ_BYTES, middlewares=[guarded])
    app.on_response_prepare.append(_add_headers)
    app.add_routes(
        [
            web.get("/v1/models", models),
            web.get("/v1/models/{name}", model),
            web.post("/v1/chat/completions", complete),
            web.get(_HEALTH, health),
        ]
    )
    return app

"""A loopback OpenAI-compatible server that answers from a script, faults included."""

import asyncio
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote

from aiohttp import web

from qitos.core import errors
from qitos.core.loop import BackgroundLoop
from qitos.core.messages import normal
from qitos.core.model import Message, ModelRequest, Reply
from qitos.testing.scripted import Delayed, ScriptedModel, ScriptError, as_reply, role_keys

__all__ = ["Delayed", "Drop", "LoggedRequest", "Raw", "ScriptedEndpoint"]

_STREAM_PIECE = 16
_STATUS_AND_CODE: dict[type[Exception], tuple[int, str]] = {
    errors.AuthenticationFailed: (401, "invalid_api_key"),
    errors.OutOfCredit: (429, "insufficient_quota"),
    errors.UnknownModel: (404, "model_not_found"),
    errors.RateLimited: (429, "rate_limit_exceeded"),
    errors.ContextOverflow: (400, "context_length_exceeded"),
    errors.RequestRejected: (400, "invalid_request"),
    errors.EndpointUnavailable: (503, "unavailable"),
    ScriptError: (400, "script"),
}


@dataclass(frozen=True)
class Raw:
    """A script item that is any HTTP reply. A body other than text or bytes is sent as JSON."""

    status: int
    body: Any = ""
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Drop:
    """A script item that cuts the connection without a reply."""


@dataclass
class LoggedRequest:
    role: str
    request_id: str
    model: str
    messages: list[Message]
    body: dict[str, Any]
    headers: Mapping[str, str]
    """Looked up without regard to case."""
    started: float
    """By `time.monotonic`, like `ended`."""
    ended: float | None = None
    status: int | None = None
    """None while the request is open, and if it ends without a reply."""
    input_tokens: int = 0
    output_tokens: int = 0
    hung_up: bool = False
    """Whether the client left before the reply."""


class ScriptedEndpoint:
    """An OpenAI-compatible server on loopback. Inside a `with` block, it answers at `url`.

    The script is that of a `ScriptedModel`, keyed on `X-Qitos-Role`, and may also hold `Raw` and
    `Drop`. Each call of a function gets a thread, so it may block. An exception becomes the HTTP
    error that stands for it. `models` answers `GET /v1/models`, which is not logged.
    """

    def __init__(
        self,
        script: Mapping[str, Any] | ScriptedModel,
        *,
        port: int = 0,
        latency: float = 0,
        models: Sequence[str] | Raw = ("scripted",),
    ) -> None:
        self.script = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
        self.port = port
        self.latency = latency
        self.log: list[LoggedRequest] = []
        """Every chat request, in order of arrival."""
        self.in_flight = 0
        self.max_in_flight = 0
        self._models = models
        self._stopping = False

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def requests_for(self, role: str) -> list[LoggedRequest]:
        """The requests of a role, or of all roles under a dotted prefix."""
        return [record for record in self.log if role in role_keys(record.role)]

    def __enter__(self) -> Self:
        """Start serving. Entering again after an exit restarts it on the same port."""
        self._loop, self._stopping = BackgroundLoop("qitos-scripted-endpoint"), False
        try:
            self._loop.run(self._listen())
        except BaseException:
            self._loop.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.run(self._stop())
        self._loop.close()

    async def _listen(self) -> None:
        self._server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._listener = await asyncio.get_running_loop().create_server(
            self._server, "127.0.0.1", self.port, backlog=4096
        )
        self.port = self._listener.sockets[0].getsockname()[1]

    async def _stop(self) -> None:
        """Cut every connection, as a server that dies would."""
        self._stopping = True
        # asyncio would leave open a connection that it has accepted and not yet set up.
        asyncio.get_running_loop().remove_reader(self._listener.sockets[0])
        await asyncio.sleep(0)
        self._listener.close()
        while True:
            await asyncio.sleep(0)
            for connection in self._server.connections:
                if connection.transport:
                    connection.transport.abort()
            if not self._server.connections and len(asyncio.all_tasks()) == 1:
                return

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        if (http.method, http.path) == ("GET", "/v1/models"):
            if isinstance(self._models, Raw):
                return _response(self._models)
            models = [{"id": name, "object": "model"} for name in self._models]
            return _response(Raw(200, {"object": "list", "data": models}))
        if (http.method, http.path) != ("POST", "/v1/chat/completions"):
            return _response(Raw(404, "404 page not found"))
        try:
            body = json.loads(await http.content.read())
            record = LoggedRequest(
                unquote(http.headers.get("X-Qitos-Role", "")),
                unquote(http.headers.get("X-Client-Request-Id", "")),
                body["model"],
                body["messages"],
                body,
                http.headers,
                time.monotonic(),
            )
        except (ValueError, KeyError, TypeError):
            return _response(_as_http(errors.RequestRejected("Send JSON with model and messages.")))

        self.log.append(record)
        self.in_flight += 1
        self.max_in_flight = max(self.max_in_flight, self.in_flight)
        try:
            answer = await self._answer(record)
        except asyncio.CancelledError:
            record.hung_up = not self._stopping
            raise
        except Exception as error:
            answer = _as_http(error)
        finally:
            self.in_flight -= 1
            record.ended = time.monotonic()
        if isinstance(answer, Drop):
            if http.transport:
                http.transport.abort()
            return web.Response()
        record.status = answer.status
        return _response(answer)

    async def _answer(self, record: LoggedRequest) -> Raw | Drop:
        request = _as_request(record)
        item = self.script.next_item(request)
        if self.latency:
            item = Delayed(self.latency, item)
        while callable(item) or isinstance(item, Delayed):
            if isinstance(item, Delayed):
                await asyncio.sleep(item.seconds)
                item = item.item
            else:
                item = await asyncio.to_thread(item, request)
        if isinstance(item, Raw | Drop):
            return item
        reply = as_reply(item, request)
        record.input_tokens = reply.usage.input_tokens
        record.output_tokens = reply.usage.output_tokens
        return _completion(reply, record)


def _as_request(record: LoggedRequest) -> ModelRequest:
    body = record.body
    stop = body.get("stop") or ()
    return ModelRequest(
        record.role,
        list(map(normal, record.messages)),
        body.get("response_format", {}).get("json_schema", {}).get("schema"),
        body.get("tools"),
        body.get("temperature"),
        (stop,) if isinstance(stop, str) else tuple(stop),
        record.request_id,
    )


def _response(raw: Raw) -> web.Response:
    if isinstance(raw.body, str | bytes):
        body, content_type = raw.body, "text/plain"
    else:
        body, content_type = json.dumps(raw.body), "application/json"
    response = web.Response(
        status=raw.status,
        body=body.encode() if isinstance(body, str) else body,
        content_type=content_type,
    )
    response.headers.update(raw.headers)
    return response


def _as_http(error: Exception) -> Raw:
    status, code = _STATUS_AND_CODE.get(type(error), (500, "server_error"))
    body = {"error": {"code": code, "message": f"{type(error).__name__}: {error}"}}
    return Raw(status, body, {"Retry-After": "86400"} if type(error) is errors.RateLimited else {})


def _completion(reply: Reply, record: LoggedRequest) -> Raw:
    envelope = {"id": "chatcmpl-scripted", "created": int(time.time()), "model": record.model}
    finish = "length" if reply.truncated else "tool_calls" if reply.tool_calls else "stop"
    usage = {
        "prompt_tokens": reply.usage.input_tokens,
        "completion_tokens": reply.usage.output_tokens,
        "total_tokens": reply.usage.tokens,
        "prompt_tokens_details": {
            "cached_tokens": reply.usage.cached_tokens,
            "cache_write_tokens": reply.usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": reply.usage.reasoning_tokens},
    }
    if not record.body.get("stream"):
        message: Message = {"role": "assistant", "content": reply.text}
        if reply.tool_calls:
            message["tool_calls"] = [_tool_call(c, c["arguments"]) for c in reply.tool_calls]
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return Raw(
            200, envelope | {"object": "chat.completion", "choices": choices, "usage": usage}
        )

    events: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else finish}]}
        for delta in (*_deltas(reply), {})
    ]
    if record.body.get("stream_options", {}).get("include_usage"):
        events.append({"choices": [], "usage": usage})
    envelope["object"] = "chat.completion.chunk"
    lines = [*(json.dumps(envelope | event) for event in events), "[DONE]"]
    text = "".join(f"data: {line}\n\n" for line in lines)
    return Raw(200, text, {"Content-Type": "text/event-stream"})


def _tool_call(call: dict[str, str], arguments: str) -> dict[str, Any]:
    function = {"name": call["name"], "arguments": arguments}
    return {"id": call["id"], "type": "function", "function": function}


def _deltas(reply: Reply) -> Iterator[dict[str, Any]]:
    yield {"role": "assistant"}
    for piece in _pieces(reply.text):
        yield {"content": piece}
    for index, call in enumerate(reply.tool_calls):
        yield {"tool_calls": [{"index": index, **_tool_call(call, "")}]}
        for piece in _pieces(call["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _pieces(text: str) -> list[str]:
    return [text[start : start + _STREAM_PIECE] for start in range(0, len(text), _STREAM_PIECE)]

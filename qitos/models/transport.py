"""One HTTP exchange through a maker's SDK. Slow to import, so it loads on first use."""

import asyncio
import os
import socket
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Protocol, cast

import aiohttp
import httpx2
import openai

from qitos.core.cancel import CancelToken
from qitos.core.errors import UsageError
from qitos.core.loop import BackgroundLoop
from qitos.core.model import Api
from qitos.models.body import BodyReader, Stream, check_reply_size, decode
from qitos.models.faults import EndpointResponse, Fault, Kind
from qitos.models.http_client import HttpClient

_HEADERS = {
    "accept": "application/json",
    # Uncompressed, so that the size limit bounds memory too.
    "accept-encoding": "identity",
    "content-type": "application/json",
}
_OPENAI_HEADERS: dict[str, str | openai.Omit] = {
    "authorization": openai.omit,
    "user-agent": f"qitos OpenAI/Python {openai.__version__}",
}
# All are given because the SDK makes a default for each missing one, on every request.
_OPTIONS: openai.RequestOptions = {
    "max_retries": 0,
    "timeout": None,
    "params": {},
    "security": {},
    "idempotency_key": "unused",
}
_INVALID_URL = Fault(Kind.NO_API, "is not a valid URL")


class _Body(httpx2.AsyncByteStream):
    """Checks the job's lease just before sending.

    While this process was paused, another worker may have taken the job and made this call.
    """

    def __init__(self, content: bytes, cancel: CancelToken) -> None:
        self._content = content
        self._cancel = cancel

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._cancel.overdue:
            raise ConnectionAbortedError("The lease ran out before the request was sent.")
        yield self._content


class _Sdk(Protocol):
    @property
    def errors(self) -> type[Exception]:
        """What it raises when it gets no response."""

    async def open(
        self, url: str, headers: Mapping[str, str], body: httpx2.AsyncByteStream | None
    ) -> httpx2.Response:
        """The response, whatever its status. The body of a success is still to be read."""


class _OpenAI(openai.AsyncOpenAI):
    errors = openai.APIError

    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Empty, because the SDK would take some from the environment and send them to any URL."""
        return {}

    async def open(
        self, url: str, headers: Mapping[str, str], body: httpx2.AsyncByteStream | None
    ) -> httpx2.Response:
        options: openai.RequestOptions = {**_OPTIONS, "headers": {**_OPENAI_HEADERS, **headers}}
        try:
            if body is None:
                return await self.get(url, cast_to=httpx2.Response, options=options)
            return await self.post(url, cast_to=httpx2.Response, content=body, options=options)
        except openai.APIStatusError as error:
            return error.response


class _Transport:
    def __init__(self) -> None:
        self._http = HttpClient()
        self._openai = _OpenAI(
            api_key="unused", base_url="http://localhost", http_client=self._http
        )
        self._anthropic: _Sdk | None = None
        # Never finalise the clients. At exit that would warn, and in a forked child it would
        # unregister the parent's connections from the selector that both share.
        self.loop = BackgroundLoop("qitos-models", keep_alive=self)

    def sdk(self, api: Api) -> _Sdk:
        if api != "anthropic":
            return self._openai
        from qitos.models.anthropic_sdk import Anthropic

        with _lock:
            self._anthropic = self._anthropic or Anthropic(self._http)
            return self._anthropic


async def _exchange(
    sdk: _Sdk,
    url: str,
    headers: Mapping[str, str],
    body: _Body | None,
    seconds: float,
    reader: BodyReader,
) -> EndpointResponse | Fault:
    deadline = asyncio.timeout(seconds)
    try:
        async with deadline:
            return await _read(await sdk.open(url, headers, body), reader)
    except (httpx2.InvalidURL, UnicodeError):
        return _INVALID_URL
    except (sdk.errors, aiohttp.ClientError, OSError) as error:
        if isinstance(error.__cause__, UsageError):
            raise error.__cause__ from None
        if deadline.expired():
            return Fault(Kind.SLOW, f"timed out after {seconds:g} s")
        if reader.began:
            return Fault(Kind.BROKE_OFF, "dropped the connection inside its reply")
        return _connection_fault(error)


async def _read(response: httpx2.Response, reader: BodyReader) -> EndpointResponse:
    if response.status_code >= 300:
        return EndpointResponse(response.status_code, response.headers, decode(response.content))
    try:
        if "event-stream" not in response.headers.get("content-type", ""):
            check_reply_size(int(response.headers.get("content-length", 0)))
        async for chunk in cast(httpx2.AsyncByteStream, response.stream):
            reader.feed(chunk)
            if reader.done:
                break
        return EndpointResponse(response.status_code, response.headers, reader.document())
    finally:
        await response.aclose()


def _connection_fault(error: BaseException) -> Fault:
    while error.__cause__ and not isinstance(error, aiohttp.ClientError):
        error = error.__cause__
    match error:
        case aiohttp.InvalidURL():
            return _INVALID_URL
        case aiohttp.ClientSSLError():
            return Fault(Kind.BROKEN, "failed the TLS handshake", str(error))
        case aiohttp.ClientConnectorError(os_error=socket.gaierror()):
            return Fault(Kind.UNREACHABLE, "has an unknown host name")
        case aiohttp.ClientConnectorError(os_error=ConnectionRefusedError()):
            return Fault(Kind.UNREACHABLE, "refused the connection")
        case aiohttp.ClientConnectorError() | aiohttp.ConnectionTimeoutError():
            return Fault(Kind.UNREACHABLE, "cannot be reached", str(error))
        case aiohttp.ClientResponseError():
            return Fault(Kind.BROKEN, "sent no valid HTTP reply", error.message)
    return Fault(Kind.AWAY, "dropped the connection")


_lock = threading.Lock()
_transport: _Transport | None = None


def shared() -> _Transport:
    global _transport
    with _lock:
        _transport = _transport or _Transport()
        return _transport


def send(
    api: Api,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None,
    seconds: float,
    cancel: CancelToken,
    open_stream: Callable[[], Stream],
) -> EndpointResponse | Fault:
    """POST `body`, or GET without one, within `seconds` for the whole exchange."""
    transport, headers = shared(), {**_HEADERS, **headers}
    if body is not None:
        headers["content-length"] = str(len(body))
    content = None if body is None else _Body(body, cancel)
    exchange = _exchange(
        transport.sdk(api), url, headers, content, seconds, BodyReader(open_stream)
    )
    return transport.loop.run(exchange, cancel)


def _reset_after_fork() -> None:
    global _lock, _transport
    _lock, _transport = threading.Lock(), None


os.register_at_fork(after_in_child=_reset_after_fork)
